// What the passes of a fast assignment share. A scan sees each vector as (vector - centre) * scale,
// rounded: its rounded vector. docs/exact-assignment.md derives the bound that `Bound` evaluates.
module normalization;

import shortlist;
import vectors;
import storage;

// The words of the `normalization` buffer. The first five sum up the codes, and are gathered by atomic max.
public static const uint LARGEST_NORM = 0;    // of a code's rounded vector
public static const uint LARGEST_ERROR = 1;   // distance between a code's rounded vector and its exact value
public static const uint LARGEST_EXCESS = 2;  // of that error over `relative_error` times the norm
public static const uint OMISSIONS = 3;       // by atomic or: kinds of finite code that the scan leaves out
public static const uint FIRST_FINITE = 4;    // the complement of the lowest finite code
public static const uint SUMMARY_WORDS = 5;
public static const uint SCALE = 5;
public static const uint CENTRE = 8;

// What a vector is to the scan. Only an ordinary one has a rounded vector.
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

// A key is a score whose lowest bits are replaced by the number of its group within its column.
// The lowest key and the second lowest are all that a scan keeps of a column.
public void keep_two_lowest(inout float lowest, inout float second, float score, uint group, uint group_mask) {
    float key = asfloat(asuint(score) & ~group_mask | group);
    second = min(second, max(lowest, key));
    lowest = min(lowest, key);
}

// From one row's keys to its shortlist.
public struct Bound {
    public RWByteAddressBuffer normalization;
    public RoundingFormat format;
    public uint metric;
    public uint padded_dim;
    public uint codes_per_key;
    public uint group_mask;

    // The highest key that a nearest code can have, or OMITTED if the scan may have missed that code.
    float highest_key(float lowest, float row_norm, float row_error) {
        static const float SLACK = 1.01;  // for the roundings of this function
        float key_error = float(group_mask + 4) / 4194304, sum_error = float(padded_dim + 8) / 4194304;
        float score = lowest + key_error * abs(lowest);
        float norm = load_f32(normalization, LARGEST_NORM), error = load_f32(normalization, LARGEST_ERROR);
        uint omissions = load_u32(normalization, OMISSIONS);
        float margin;
        if (metric == METRIC_DOT) {
            if (omissions != 0) return OMITTED;
            margin = 2 * (sum_error * row_norm * norm + row_error * norm + (row_norm + row_error) * error);
        } else {
            float distance = SLACK * sqrt(max(2 * score + (1 + 8 * sum_error) * row_norm * row_norm, 0));
            float excess = load_f32(normalization, LARGEST_EXCESS);
            float reach = SLACK * (row_norm + distance + 2 * (row_error + excess));
            norm = min(norm, reach);
            error = min(error, format.relative_error * norm + excess);
            float shift = 2 * (row_error + error);
            if ((omissions & UNMEASURED) != 0 || ((omissions & TOO_FAR) != 0 && SLACK * reach >= format.largest) ||
                ((omissions & ZERO) != 0 && distance + shift >= 1.41 * load_f32(normalization, SCALE)))
                return OMITTED;
            float by_distance = shift * (distance + shift / 2);
            float by_product = 2 * (row_error * norm + (row_norm + row_error + norm + error) * error);
            margin = min(by_distance, by_product) + sum_error * norm * (norm + 2 * row_norm);
        }
        float highest = score + SLACK * margin;
        return highest + key_error * abs(highest) + 1e-30;
    }

    // `facts` are the row's, as `vq_assign_prepare` gives them: norm, error and kind.
    public Shortlist shortlist<let COLUMNS : int>(float lowest[COLUMNS], float second[COLUMNS], uint4 facts) {
        Shortlist list = Shortlist.empty();
        if (facts.z == NOT_FINITE) return list;
        if (facts.z == ZERO) {  // every code ties
            list.add_group(~load_u32(normalization, FIRST_FINITE), 0);
            return list;
        }
        float least = OMITTED;
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) least = min(least, lowest[column]);
        if (facts.z != ORDINARY || least > OMITTED / 2) return Shortlist.everything();
        float highest = highest_key(least, asfloat(facts.x), asfloat(facts.y));
        if (highest > OMITTED / 2) return Shortlist.everything();
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
            if (lowest[column] > highest) continue;
            // A score of zero gives a subnormal key, whose group a device may have flushed away.
            uint key = asuint(lowest[column]);
            if (second[column] <= highest || (key & 0x7f800000) == 0) list.add_column(column);
            else list.add_group((key & group_mask) * codes_per_key * COLUMNS + column, column);
        }
        return list;
    }
}
