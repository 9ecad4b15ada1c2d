// What a code has gathered in four columns: the weighted sum of its rows, and their total weight.
module tally;

import summation;

// Rows that one thread of `vq_sum_runs` adds up. Its partial sum for a code goes to the place
// `run + code`: both grow along the sorted rows, so no two partial sums share a place, and those of
// one code lie side by side.
public static const uint RUN_ROWS = 64;

public struct Tally {
    CompensatedSum parts[5];

    public __init() {
        [ForceUnroll] for (uint part = 0; part < 5; part++) parts[part] = CompensatedSum();
    }

    [mutating]
    public void add(float4 sum, float count) {
        [ForceUnroll] for (uint column = 0; column < 4; column++) parts[column].add(sum[column]);
        parts[4].add(count);
    }

    public float4 sum() { return float4(parts[0].total(), parts[1].total(), parts[2].total(), parts[3].total()); }
    public float count() { return parts[4].total(); }
}
