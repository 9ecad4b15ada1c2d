// Integer division for window arithmetic: fast, or safe from 32-bit overflow.
module division;

// Whether a numerator can pass 32 bits, as the adaptive bins of a long axis make it.
[SpecializationConstant] public const bool wide_products = false;

public interface IDivisor {
    uint get();
    // (count * factor + offset) / this, rounded down.
    uint scale(uint count, uint factor, uint offset);
}

public uint high_product(uint left, uint right) {
    return spirv_asm {
        %halves = OpTypeStruct $$uint $$uint;
        %product:%halves = OpUMulExtended $left $right;
        result:$$uint = OpCompositeExtract %product 1
    };
}

// Divides by multiplying (Granlund and Montgomery), for numerators below 2^31.
// The host computes `magic`, which spares a pipeline for each image size.
public struct FastDivisor : IDivisor {
    public uint value;
    public uint magic;

    public uint get() { return value; }
    public uint divide(uint number) { return (high_product(number, magic) + number) >> (firstbithigh(value - 1) + 1); }
    public uint scale(uint count, uint factor, uint offset) { return divide(count * factor + offset); }

    // Takes the innermost coordinate off a flat index.
    public uint split(inout uint index) {
        uint quotient = divide(index), remainder = index - quotient * value;
        index = quotient;
        return remainder;
    }
}

// Divides any numerator whose quotient is at most 2^31, without 64-bit integers.
public struct ExactDivisor : IDivisor {
    public uint value;

    public uint get() { return value; }

    public uint scale(uint count, uint factor, uint offset) {
        uint low = count * factor + offset;
        if (!wide_products) return low / value;
        uint high = high_product(count, factor) + uint(low < offset), quotient = 0;
        // Each float estimate is biased low. The first leaves under 2^13 divisors, the second under 2.
        [ForceUnroll] for (int round = 0; round < 2; round++) {
            uint estimate = uint((float(high) * 4294967296.0 + float(low)) / float(value) * (1.0 - 1.0 / 524288.0));
            high -= high_product(estimate, value) + uint(low < estimate * value);
            low -= estimate * value;
            quotient += estimate;
        }
        return quotient + uint(low >= value);
    }
}
