// What the passes of a fast assignment share. A screen sees each vector as (vector - centre) * scale,
// rounded: its rounded vector. docs/internals/assignment.md derives the bound that `Bound` evaluates.
module normalization;

import double_float;
import vectors;
import storage;

// The words of the `normalization` buffer. The first 64 sum up the codes, and are gathered by atomic max.
public static const uint LARGEST_EXCESS = 0;  // of a rounded vector's error over `relative_error` times its norm
public static const uint OMISSIONS = 1;       // by atomic or: kinds of finite code that the screen leaves out
public static const uint FIRST_FINITE = 2;    // the complement of the lowest finite code
// For each class of norm: the largest norm of a rounded vector in it or below, and their largest error.
public static const uint LARGEST = 4, NORM_CLASSES = 30;
public static const uint SUMMARY_WORDS = 64;
public static const uint SCALE = 64;
public static const uint CENTRE = 68;

// Each class is a power of two.
public uint norm_class(float norm) { return uint(clamp(exponent_of(norm) + 15, 0, int(NORM_CLASSES) - 1)); }

// What a vector is to the screen. Only an ordinary one has a rounded vector.
public static const uint ORDINARY = 0, TOO_FAR = 1, ZERO = 2, UNMEASURED = 4, NOT_FINITE = 8;

// The bias of a code that is left out. It is beyond any real score.
public static const float OMITTED = 1e30;

// The numbers that rounded vectors are rounded to.
public struct RoundingFormat {
    public float smallest;  // magnitudes below this become zero
    public float largest;   // a vector with a magnitude of this or more is TOO_FAR
    public float relative_error;

    public static RoundingFormat f16() { return RoundingFormat(1.0 / 16384, 32768, 1.0 / 2000); }
    public static RoundingFormat f32() { return RoundingFormat(1e-12, 1e9, 1.0 / 4194304); }
}

// Rounded vectors are stored in panels of this many.
public uint panel_rows(bool half_vectors) { return half_vectors ? 16 : 128; }

// A key is a score whose lowest bits are replaced by the number of its group within its bin.
// The lowest key and the second lowest are all that a screen keeps of a bin.
public void keep_two_lowest(inout float lowest, inout float second, float score, uint group, uint group_mask) {
    float key = asfloat(asuint(score) & ~group_mask | group);
    second = min(second, max(lowest, key));
    lowest = min(lowest, key);
}

// The two lowest of two such pairs.
public float2 two_lowest(float2 left, float2 right) {
    return float2(min(left.x, right.x), min(min(left.y, right.y), max(left.x, right.x)));
}

static const float SLACK = 1.01;  // for the roundings in evaluating a bound

// How far keys may be from the exact scores.
public struct Bound {
    public RWByteAddressBuffer normalization;
    public RoundingFormat format;
    public uint metric;
    public uint padded_dim;
    public uint codes_per_key;
    public uint group_mask;

    public float key_precision() { return float(group_mask + 4) / 4194304; }
    public float sum_precision() { return float(padded_dim + 8) / 4194304; }

    // Bounds on the norm and the error of a rounded code whose norm is at most `norm`.
    public float2 largest_up_to(float norm) {
        return asfloat(load_u32x2(normalization, LARGEST + 2 * norm_class(norm)));
    }

    // How far a code's sum may be from its exact score. `code` has the norm and the error of its rounded vector.
    public float score_error(float row_norm, float row_error, float2 code) {
        float own = metric == METRIC_DOT ? 0 : 1;  // the weight of its squared norm in a score
        float rounding = row_error * code.x + (row_norm + row_error + own * (code.x + code.y)) * code.y;
        return SLACK * (rounding + sum_precision() * code.x * (own * code.x / 2 + row_norm));
    }

    // The highest key of a code that is no farther than the one with the key `lowest`, or OMITTED if the screen may
    // have missed such a code. `own_error` is the `score_error` of that one, if it is known.
    public float highest_key(float lowest, float row_norm, float row_error, float own_error = OMITTED) {
        float score = lowest + key_precision() * abs(lowest), by_distance = OMITTED;
        uint omissions = load_u32(normalization, OMISSIONS);
        float2 code;
        if (metric == METRIC_DOT) {
            if (omissions != 0) return OMITTED;
            code = largest_up_to(OMITTED);
        } else {
            float distance = SLACK * sqrt(max(2 * score + (1 + 8 * sum_precision()) * row_norm * row_norm, 0));
            float excess = load_f32(normalization, LARGEST_EXCESS);
            float reach = SLACK * (row_norm + distance + 2 * (row_error + excess));
            code = min(largest_up_to(reach), float2(reach, format.relative_error * reach + excess));
            float shift = 2 * (row_error + code.y);
            if ((omissions & UNMEASURED) != 0 || ((omissions & TOO_FAR) != 0 && SLACK * reach >= format.largest) ||
                ((omissions & ZERO) != 0 && distance + shift >= 1.41 * load_f32(normalization, SCALE)))
                return OMITTED;
            by_distance = SLACK * (shift * (distance + shift / 2) + sum_precision() * code.x * (code.x + 2 * row_norm));
        }
        float error = score_error(row_norm, row_error, code);
        float highest = score + min(by_distance, min(own_error, error) + error);
        return highest + key_precision() * abs(highest) + 1e-30;
    }
}
