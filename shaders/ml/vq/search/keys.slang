// The keys of a sweep. A key orders as a number that a row's distance from a query is surely not below, and its lowest
// bits hold the row's position in its bin. docs/internals/search.md derives the bounds.
module keys;

import "../nearest/vectors";
import storage;

// For a row that does not exist, or is not finite.
public static const uint NO_KEY = 0xffffffff;

// More than all that a distance can lose to underflow.
public static const float UNDERFLOW_ERROR = 1e-30;

// Unsigned integers that order as the floats do.
public uint ordinal_of(float value) { return asuint(value) ^ (uint(asint(value) >> 31) | 0x80000000); }

public uint position_mask(uint bin_rows) { return bin_rows > 1 ? (2u << firstbithigh(bin_rows - 1)) - 1 : 0; }

// By the bits of a query's largest magnitude: whether its squared length is safe, without which its keys mean nothing.
public bool has_keys(uint metric, uint largest) {
    return largest < asuint(1e16) && (metric == METRIC_L2 || largest > asuint(1e-11));
}

// Twice the relative error of a sum of so many products in any order, and of the few steps that follow it.
public float sum_error(uint terms) { return float(terms + 32) / 4194304; }

// A bin's lowest key and its second.
public void keep_two_lowest(inout uint2 lowest, uint key) {
    lowest = uint2(min(lowest.x, key), min(lowest.y, max(lowest.x, key)));
}

// The product of a query and a row is at most `score * query.scale + query.length * row.error`.
public struct QueryTerms {
    public float bias;
    public float scale;
    public float length;

    // `error` is that of the sums of squares, as a share of them.
    public static QueryTerms of(uint metric, float square, float length, float scale, float error) {
        if (metric == METRIC_COSINE) return QueryTerms(1 - error, scale / length, 1);
        if (metric == METRIC_DOT) return QueryTerms(-UNDERFLOW_ERROR, scale, length);
        return QueryTerms(square * (1 - error) - UNDERFLOW_ERROR, 2 * scale, 2 * length);
    }
}

public struct RowTerms {
    public float weight;  // for l2 at most its squared length, and for cosine the inverse of its length
    public float error;
    public uint kept_bits;
    public uint added_bits;

    // For a row whose sums say nothing, the key is fixed: the lowest, or none. Only its bits tell which, so it is read
    // again. A row of zeros has a product of 0, and needs no fixed key.
    [mutating]
    public void distrust(Vectors codes, uint row) {
        uint largest = 0;
        for (uint offset = 0; offset < codes.code_dim; offset += 16) {
            [ForceUnroll] for (uint quad = 0; quad < 4; quad++)
                largest = max(largest, largest_bits(codes.load(row, offset + 4 * quad)));
        }
        weight = error = 0;
        if (largest != 0) kept_bits = 0;
        if (!is_finite(asfloat(largest))) added_bits = NO_KEY;
    }

    public uint key_of(float least_distance) { return ordinal_of(least_distance) & kept_bits | added_bits; }

    public uint key(uint metric, QueryTerms query, float score) {
        float product = score * query.scale + query.length * error;
        if (metric == METRIC_L2) return key_of((weight + query.bias) - product);
        return key_of(query.bias - (metric == METRIC_COSINE ? weight * product : product));
    }
}
