// Float sums that stay accurate over millions of terms.
module summation;

import storage;

// Arithmetic that a driver may neither reorder nor fuse. Slang's `precise` does not ensure that.
public float exact_add(float left, float right) {
    return spirv_asm {
        %sum:$$float = OpFAdd $left $right;
        OpDecorate %sum NoContraction;
        result:$$float = OpCopyObject %sum
    };
}

public float exact_subtract(float left, float right) {
    return spirv_asm {
        %difference:$$float = OpFSub $left $right;
        OpDecorate %difference NoContraction;
        result:$$float = OpCopyObject %difference
    };
}

// A sum that carries the rounding error of each addition along (Knuth's two-sum).
public struct CompensatedSum {
    public float sum = 0;
    public float error = 0;

    [mutating]
    public void add(float term) {
        float next = exact_add(sum, term);
        float term_part = exact_subtract(next, sum);
        float sum_part = exact_subtract(next, term_part);
        error = exact_add(error, exact_add(exact_subtract(sum, sum_part), exact_subtract(term, term_part)));
        sum = next;
    }

    // An infinite sum has NaN for its error.
    public float total() { return is_finite(sum) ? exact_add(sum, error) : sum; }
}
