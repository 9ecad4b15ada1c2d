// Float sums that stay accurate over millions of terms.
module summation;

import storage;

// Arithmetic on floats or their vectors that a driver may neither reorder nor fuse. Unlike `precise`, it
// leaves the rest of the kernel free. Use it for every step that an error term depends on: NVIDIA's driver
// undoes a two-sum that is written as strict additions of plainly negated values.

public T strict_add<T : IFloat>(T left, T right) {
    return spirv_asm {
        %sum:$$T = OpFAdd $left $right;
        OpDecorate %sum NoContraction;
        result:$$T = OpCopyObject %sum
    };
}

public T strict_subtract<T : IFloat>(T left, T right) {
    return spirv_asm {
        %difference:$$T = OpFSub $left $right;
        OpDecorate %difference NoContraction;
        result:$$T = OpCopyObject %difference
    };
}

public T strict_multiply<T : IFloat>(T left, T right) {
    return spirv_asm {
        %product:$$T = OpFMul $left $right;
        OpDecorate %product NoContraction;
        result:$$T = OpCopyObject %product
    };
}

// A sum that carries the rounding error of each addition along (Knuth's two-sum).
public struct CompensatedSum {
    public float sum = 0;
    public float error = 0;

    [mutating]
    public void add(float term) {
        float next = strict_add(sum, term);
        float term_part = strict_subtract(next, sum);
        float sum_part = strict_subtract(next, term_part);
        error = strict_add(error, strict_add(strict_subtract(sum, sum_part), strict_subtract(term, term_part)));
        sum = next;
    }

    // An infinite sum has NaN for its error.
    public float total() { return is_finite(sum) ? strict_add(sum, error) : sum; }
}
