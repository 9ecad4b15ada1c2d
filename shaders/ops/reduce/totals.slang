// What reductions and scans gather: float sums and products, integer ones in two words, and extremes.
module totals;

import exact;
import float_bits;
import keys;
import numbers;
import storage;
import strided;
import summation;
import workgroup;

// hostrt/ops/lines.py has the same numbers.
public static const uint SUM = 0, PRODUCT = 1, MEAN = 2, MIN = 3, MAX = 4, ARGMIN = 5, ARGMAX = 6;
// As a format, this stands for the bits of totals, where no dtype holds what one pass leaves for the next.
static const uint TOTALS = 0;

[SpecializationConstant] public const uint operation = SUM;
[SpecializationConstant] public const uint source_format = 4;
[SpecializationConstant] public const uint result_format = 4;
// Whether an element counts as 1 if it is not zero.
[SpecializationConstant] const bool takes_truth = false;

public interface ITotal {
    static const uint BYTES;
    static This identity();
    static This of_element(uint2 bits, uint format, uint position);
    static This of_bits(uint2 bits);
    uint2 bits();
    This joined(This later);
    uint2 result(uint count);  // of that many elements
}

public extension<T : ITotal> T {
    public static uint source_bytes() { return source_format == TOTALS ? T.BYTES : bytes_of(source_format); }
    public static uint result_bytes() { return result_format == TOTALS ? T.BYTES : bytes_of(result_format); }

    public static T of_source(uint2 bits, uint position) {
        if (source_format == TOTALS) return T.of_bits(bits);
        if (!takes_truth) return T.of_element(bits, source_format, position);
        return T.of_element(uint2(!is_zero(bits, source_format), 0), 16 * UNSIGNED + 1, position);
    }

    public uint2 stored(uint count = 1) { return result_format == TOTALS ? bits() : result(count); }

    public static T load(RWByteAddressBuffer totals, uint at) {
        return T.of_bits(load_bits(totals, at * T.BYTES, T.BYTES));
    }
}

public struct Joined<T : ITotal> : ICombiner<T> {
    public static T combine(T left, T right) { return left.joined(right); }
}

T mean_of<T : INumber & IReal>(T sum, uint count) {
    return exact::divide(sum, T.decode(uint2(count, 0), 16 * UNSIGNED + 4));
}

public struct FloatTotal<T : INumber & IReal, let SIZE : uint> : ITotal {
    public T value;

    public static const uint BYTES = SIZE;
    public static This identity() { return { T.decode(uint2(operation == PRODUCT ? 0x3f800000 : 0x80000000, 0), 4) }; }
    public static This of_element(uint2 bits, uint format, uint position) { return { T.decode(bits, format) }; }
    public static This of_bits(uint2 bits) { return { T.decode(bits, SIZE) }; }
    public uint2 bits() { return value.encode(SIZE); }

    public This joined(This later) {
        return { operation == PRODUCT ? strict_multiply(value, later.value) : strict_add(value, later.value) };
    }

    public uint2 result(uint count) {
        return (operation == MEAN ? mean_of(value, count) : value).encode(result_format);
    }
}

public typealias Total32 = FloatTotal<float, 4>;
public typealias Total64 = FloatTotal<double, 8>;

// The low word, and what is carried to the high one.
uint2 wide_sum(uint left, uint right) {
    return spirv_asm {
        %Pair = OpTypeStruct $$uint $$uint;
        %sum:%Pair = OpIAddCarry $left $right;
        %low:$$uint = OpCompositeExtract %sum 0;
        %high:$$uint = OpCompositeExtract %sum 1;
        result:$$uint2 = OpCompositeConstruct %low %high
    };
}

uint2 wide_product(uint left, uint right) {
    return spirv_asm {
        %Pair = OpTypeStruct $$uint $$uint;
        %product:%Pair = OpUMulExtended $left $right;
        %low:$$uint = OpCompositeExtract %product 0;
        %high:$$uint = OpCompositeExtract %product 1;
        result:$$uint2 = OpCompositeConstruct %low %high
    };
}

public struct IntegerTotal : ITotal {
    public uint2 words;

    public static const uint BYTES = 8;
    public static This identity() { return { uint2(operation == PRODUCT, 0) }; }
    public static This of_element(uint2 bits, uint format, uint position) { return { extended(bits, format) }; }
    public static This of_bits(uint2 bits) { return { bits }; }
    public uint2 bits() { return words; }

    public This joined(This later) {
        uint2 other = later.words;
        if (operation != PRODUCT) return { wide_sum(words.x, other.x) + uint2(0, words.y + other.y) };
        return { wide_product(words.x, other.x) + uint2(0, words.x * other.y + words.y * other.x) };
    }

    public uint2 result(uint count) {
        if (operation != MEAN) return wrapped(words, result_format);
        return mean_of(float.decode(words, 16 * SIGNED + 8), count).encode(result_format);
    }
}

// The largest key. To find its position, it has the complement of that as its low word, so the first of equals wins.
public struct Extreme : ITotal {
    public uint2 key;

    public static const uint BYTES = 8;
    public static This identity() { return { uint2(0) }; }

    public static This of_element(uint2 bits, uint format, uint position) {
        if (operation < ARGMIN) return { key_of(bits, format, operation == MIN) };
        return { uint2(~position, rank_of(bits, format, operation == ARGMIN).y) };
    }

    public static This of_bits(uint2 bits) { return { bits }; }
    public uint2 bits() { return key; }

    public This joined(This later) {
        if (operation < ARGMIN && bytes_of(source_format) < 8) return { uint2(0, max(key.y, later.key.y)) };
        return { is_below(key, later.key) ? later.key : key };
    }

    public uint2 result(uint count) {
        if (operation >= ARGMIN) return uint2(~key.x, 0);
        uint2 bits = bits_of_key(key, result_format, operation == MIN);
        return kind_of(result_format) == BOOLEAN ? bits & 1 : bits;
    }
}
