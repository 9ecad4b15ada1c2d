// How the scan of an index rounds its vectors to f16, and what that can lose. docs/internals/index.md derives the bound.
module rounding;

import "../nearest/vectors";
import storage;

// A vector whose squared norm is below this fits f16.
static const float LARGEST_SQUARE = 1e9, LARGEST_VALUE = 32768;

public bool can_round(float square) { return is_finite(square) && square < LARGEST_SQUARE; }

public uint4 rounded(float4 values[2]) {
    float4 low = clamp(values[0], -LARGEST_VALUE, LARGEST_VALUE);
    float4 high = clamp(values[1], -LARGEST_VALUE, LARGEST_VALUE);
    return uint4(pack_f16x2(low.xy), pack_f16x2(low.zw), pack_f16x2(high.xy), pack_f16x2(high.zw));
}

// Twice the product of two rounded vectors is off by at most this share of their two squared norms, plus `underflow`.
// A driver may round to f16 toward zero, and flush what is subnormal.
public float relative_error(uint dim) { return 5.0 / 2048 + float(dim + 16) / 2097152; }
public float underflow(uint dim) { return float(dim) / 16384; }

// What a vector adds to a score, which is half a squared distance, or for dot a negated product. It is rounded down
// by the vector's share of the error.
public float bias_of(float square, uint dim, uint metric) {
    return ((metric == METRIC_DOT ? 0 : 1) - relative_error(dim)) * square / 2;
}
