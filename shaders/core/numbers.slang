// Every dtype of numbers, read into and written from the types that kernels compute in. A dtype's *format* is 16 times
// its kind, plus its bytes. Make it a specialization constant, so that only its own conversion is compiled.
module numbers;

import storage;

public static const uint FLOAT = 0, BRAIN_FLOAT = 1, SIGNED = 2, UNSIGNED = 3, BOOLEAN = 4;

public uint kind_of(uint format) { return format / 16; }
public uint bytes_of(uint format) { return format % 16; }
public bool is_float_format(uint format) { return kind_of(format) <= BRAIN_FLOAT; }

// `bits` are as the module `strided` has them. Floats round to nearest even, and integers wrap. A float becomes an
// integer by dropping its fraction: NaN gives 0, and a value past the range of 32 or 64 bits gives the nearest end.
// Every type decodes every format, and only `double` encodes float64. None needs more of a device than the type itself.
public interface INumber : IArithmetic {
    static This decode(uint2 bits, uint format);
    uint2 encode(uint format);
}

// Vulkan's own conversions may lose infinities and subnormals, and may round toward zero.
public float widen_half(uint bits) {
    uint magnitude = bits & 0x7fff, wide = (magnitude << 13) + 0x38000000;
    if (magnitude >= 0x7c00) wide += 0x38000000;
    if (magnitude < 0x400) wide = asuint(float(magnitude) * 0x1p-24f);
    return asfloat(wide | (bits & 0x8000) << 16);
}

public uint round_to_half(float value) {
    uint magnitude = asuint(value) & 0x7fffffff, shift = 13, digits = magnitude - 0x38000000;
    if (magnitude < 0x38800000) {
        shift = min(126 - (magnitude >> 23), 31);
        digits = magnitude & 0x7fffff | 0x800000;
    }
    uint rounded = (digits + (1u << shift - 1) - 1 + (digits >> shift & 1)) >> shift;
    return (is_nan(value) ? 0x7e00 : min(rounded, 0x7c00)) | asuint(value) >> 16 & 0x8000;
}

// The bits of an integer or a bool, extended to 64.
public uint2 extended(uint2 bits, uint format) {
    if (kind_of(format) == BOOLEAN) return uint2(bits.x != 0, 0);
    if (kind_of(format) != SIGNED || bytes_of(format) == 8) return bits;
    uint spare = 32 - 8 * bytes_of(format);
    int value = int(bits.x << spare) >> spare;
    return uint2(value, value >> 31);
}

// The reverse.
public uint2 wrapped(uint2 bits, uint format) {
    if (kind_of(format) == BOOLEAN) return uint2(any(bits != 0), 0);
    return bytes_of(format) == 8 ? bits : uint2(bits.x & 0xffffffff >> 32 - 8 * bytes_of(format), 0);
}

public uint2 negated(uint2 bits) { return uint2(0u - bits.x, ~bits.y + uint(bits.x == 0)); }

// The float nearest to `digits`, whose leading one is at bit 30 and whose last bit is set if any after it was. A result
// that is not final is to be rounded again, and so is rounded toward zero, with its last bit set in the same way.
float rounded_float(uint digits, int biased_exponent, bool is_negative, bool is_final) {
    uint shift = min(7 + max(1 - biased_exponent, 0), 31), kept = digits >> shift;
    if (is_final) kept = (digits + (1u << shift - 1) - 1 + (kept & 1)) >> shift;
    else kept |= uint(digits << 32 - shift != 0);
    uint magnitude = biased_exponent < -23 ? 0 : min((clamp(biased_exponent - 1, 0, 254) << 23) + kept, 0x7f800000);
    return asfloat(magnitude | uint(is_negative) << 31);
}

float integer_as_float(uint2 bits, bool is_negative, bool is_final) {
    uint2 whole = is_negative ? negated(bits) : bits;
    if (all(whole == 0)) return 0;
    uint2 upper = whole.y != 0 ? whole : whole.yx;
    uint top = firstbithigh(upper.y), digits = upper.y << 31 - top | upper.x >> 1 >> top;
    digits = digits >> 1 | uint((digits & 1 | upper.x << 31 - top) != 0);
    return rounded_float(digits, int(top) + (whole.y != 0 ? 159 : 127), is_negative, is_final);
}

bool is_nan(uint2 double_bits) { return (double_bits.y & 0x7fffffff | uint(double_bits.x != 0)) > 0x7ff00000; }

float double_as_float(uint2 bits, bool is_final) {
    uint digits = 1u << 30 | (bits.y & 0xfffff) << 10 | bits.x >> 22 | uint(bits.x << 10 != 0);
    float number = rounded_float(digits, int(bits.y >> 20 & 0x7ff) - 896, bits.y >> 31 != 0, is_final);
    return is_nan(bits) ? asfloat(0x7fc00000) : number;
}

uint2 encode_integer(uint2 bits, bool is_negative, uint format) {
    if (!is_float_format(format)) return wrapped(bits, format);
    return integer_as_float(bits, is_negative, bytes_of(format) == 4).encode(format);
}

// A float without its fraction, in 64 bits or as 32 extended to them. It is `digits` times 2 to the `exponent`, with
// the leading one at bit 63 of those.
uint2 truncated(uint2 digits, int exponent, bool is_negative, uint format) {
    bool is_signed = kind_of(format) == SIGNED || bytes_of(format) < 4 || is_negative;
    int top = exponent + 63, width = (bytes_of(format) == 8 ? 64 : 32) - int(is_signed);
    if (top < 0) return uint2(0);
    if (top >= width) {
        uint2 largest = width > 32 ? uint2(~0u, ~0u >> 64 - width) : uint2(~0u >> 32 - width, 0);
        return is_negative ? ~largest : largest;
    }
    uint shift = 63 - top;
    uint2 whole = shift >= 32 ? uint2(digits.y >> shift - 32, 0)
                              : uint2(digits.x >> shift | digits.y << 1 << 31 - shift, digits.y >> shift);
    return is_negative ? negated(whole) : whole;
}

// The same for the bits of a float64, and for a float32.
uint2 truncated(uint2 bits, uint format) {
    uint2 digits = uint2(bits.x << 11, 0x80000000 | bits.y << 11 | bits.x >> 21);
    return is_nan(bits) ? uint2(0) : truncated(digits, int(bits.y >> 20 & 0x7ff) - 1086, bits.y >> 31 != 0, format);
}

uint2 truncated(float value, uint format) {
    uint bits = asuint(value);
    if (is_nan(value)) return uint2(0);
    return truncated(uint2(0, bits << 8 | 0x80000000), int(bits >> 23 & 0xff) - 190, bits >> 31 != 0, format);
}

public extension float : INumber {
    public static float decode(uint2 bits, uint format) {
        if (kind_of(format) == BRAIN_FLOAT) return asfloat(bits.x << 16);
        if (kind_of(format) == FLOAT && bytes_of(format) == 8) return double_as_float(bits, true);
        if (kind_of(format) == FLOAT) return bytes_of(format) == 2 ? widen_half(bits.x) : asfloat(bits.x);
        uint2 whole = extended(bits, format);
        if (bytes_of(format) < 4) return float(int(whole.x));
        return integer_as_float(whole, kind_of(format) == SIGNED && int(whole.y) < 0, true);
    }

    public uint2 encode(uint format) {
        if (kind_of(format) == BRAIN_FLOAT) return uint2(pack_bf16x2(float2(this, 0)), 0);
        if (kind_of(format) == FLOAT) return uint2(bytes_of(format) == 2 ? round_to_half(this) : asuint(this), 0);
        if (kind_of(format) == BOOLEAN) return uint2(asuint(this) << 1 != 0, 0);
        return wrapped(truncated(this, format), format);
    }
}

uint2 decode_integer(uint2 bits, uint format, uint own_format) {
    if (!is_float_format(format)) return extended(bits, format);
    return bytes_of(format) == 8 ? truncated(bits, own_format) : truncated(float.decode(bits, format), own_format);
}

public extension int : INumber {
    public static int decode(uint2 bits, uint format) { return int(decode_integer(bits, format, 16 * SIGNED + 4).x); }
    public uint2 encode(uint format) { return encode_integer(uint2(this, this >> 31), this < 0, format); }
}

public extension uint : INumber {
    public static uint decode(uint2 bits, uint format) { return decode_integer(bits, format, 16 * UNSIGNED + 4).x; }
    public uint2 encode(uint format) { return encode_integer(uint2(this, 0), false, format); }
}

uint64_t joined(uint2 bits) { return uint64_t(bits.y) << 32 | bits.x; }
uint2 halves(uint64_t value) { return uint2(uint(value), uint(value >> 32)); }

public extension int64_t : INumber {
    public static int64_t decode(uint2 bits, uint format) {
        return int64_t(joined(decode_integer(bits, format, 16 * SIGNED + 8)));
    }

    public uint2 encode(uint format) { return encode_integer(halves(uint64_t(this)), this < 0, format); }
}

public extension uint64_t : INumber {
    public static uint64_t decode(uint2 bits, uint format) {
        return joined(decode_integer(bits, format, 16 * UNSIGNED + 8));
    }

    public uint2 encode(uint format) { return encode_integer(halves(this), false, format); }
}

// These need no 64-bit integers, which a device with float64 may lack.
public uint2 bits_of(double value) { return spirv_asm { result:$$uint2 = OpBitcast $value }; }
public double double_of(uint2 bits) { return spirv_asm { result:$$double = OpBitcast $bits }; }

// A conversion may take a subnormal float32 for zero.
double widened(float value) {
    uint bits = asuint(value);
    if ((bits & 0x7f800000) != 0) return double(value);
    return double_of(bits_of(double(bits & 0x7fffff) * double_of(uint2(0, 874 << 20))) | uint2(0, bits & 0x80000000));
}

public extension double : INumber {
    public static double decode(uint2 bits, uint format) {
        if (is_float_format(format)) return bytes_of(format) == 8 ? double_of(bits) : widened(float.decode(bits, format));
        uint2 whole = extended(bits, format);
        return (kind_of(format) == SIGNED ? double(int(whole.y)) : double(whole.y)) * 4294967296.0 + double(whole.x);
    }

    public uint2 encode(uint format) {
        uint2 bits = bits_of(this);
        if (kind_of(format) == BOOLEAN) return uint2((bits.y << 1 | bits.x) != 0, 0);
        if (is_float_format(format)) {
            return bytes_of(format) == 8 ? bits : double_as_float(bits, bytes_of(format) == 4).encode(format);
        }
        return wrapped(truncated(bits, format), format);
    }
}
