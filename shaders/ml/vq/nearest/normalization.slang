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

// Rounded vectors are stored in panels of this many.
public uint panel_rows(bool half_vectors) { return half_vectors ? 16 : 128; }

// A key is a score whose lowest bits are replaced by the number of its group within its cell.
// The lowest key and the second lowest are all that a scan keeps of a cell.
public void keep_two_lowest(inout float lowest, inout float second, float score, uint group, uint group_mask) {
    float key = asfloat(asuint(score) & ~group_mask | group);
    second = min(second, max(lowest, key));
    lowest = min(lowest, key);
}

// The two lowest of two such pairs.
public float2 two_lowest(float2 left, float2 right) {
    return float2(min(left.x, right.x), min(min(left.y, right.y), max(left.x, right.x)));
}

// From one row's keys to its shortlist.
public struct Bound {
    public RWByteAddressBuffer normalization;
    public RoundingFormat format;
    public uint metric;
    public uint padded_dim;
    public uint codes_per_key;
    public uint group_mask;

    float key_precision() { return float(group_mask + 4) / 4194304; }
    float sum_precision() { return float(padded_dim + 8) / 4194304; }

    // The highest key of a code that is no farther than the one with the key `lowest`, or OMITTED if the scan may
    // have missed such a code.
    public float highest_key(float lowest, float row_norm, float row_error) {
        static const float SLACK = 1.01;  // for the roundings of this function
        float key_error = key_precision(), sum_error = sum_precision();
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

    // Starts the shortlist of a row from its lowest key and its `facts`: norm, error and kind. Says whether it still
    // needs the cells that have keys up to `highest`.
    public bool start(out Shortlist list, out float highest, float least, uint4 facts) {
        list = Shortlist.empty();
        highest = OMITTED;
        // Every code ties for a row without a direction.
        if (facts.z == ZERO) list.add_entry(~load_u32(normalization, FIRST_FINITE), false);
        if (facts.z == ZERO || facts.z == NOT_FINITE) return false;
        if (facts.z == ORDINARY && least <= OMITTED / 2)
            highest = highest_key(least, asfloat(facts.x), asfloat(facts.y));
        if (highest > OMITTED / 2) list = Shortlist.everything();
        return highest <= OMITTED / 2;
    }

    // Adds what is needed of the cell that starts at `first_code`, whose lowest key is at most `highest`.
    public void add_cell(inout Shortlist list, float2 keys, float highest, uint first_code, uint columns) {
        // A score of zero gives a subnormal key, whose group a device may have flushed away.
        bool is_whole = keys.y <= highest || (asuint(keys.x) & 0x7f800000) == 0;
        list.add_entry(first_code + (is_whole ? 0 : (asuint(keys.x) & group_mask) * codes_per_key * columns), is_whole);
    }

    // For l2: how much nearer, at least, the group with the lowest key is than every other, in scaled distance.
    public float lead(float2 keys, uint4 facts) {
        static const float SPARE = 1e-4;  // for the roundings here, and to stay clear of a tie
        if (facts.z != ORDINARY || load_u32(normalization, OMISSIONS) != 0) return 0;
        float row_norm = asfloat(facts.x), both = row_norm + load_f32(normalization, LARGEST_NORM);
        float2 doubts = 2 * (key_precision() * abs(keys) + sum_precision() * both * both);
        float2 distances = sqrt(max(2 * keys + row_norm * row_norm + float2(doubts.x, -doubts.y), 0));
        float errors = asfloat(facts.y) + load_f32(normalization, LARGEST_ERROR);
        return (1 - SPARE) * distances.y - (1 + SPARE) * (distances.x + 2 * errors);
    }
}
