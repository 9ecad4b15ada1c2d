// Numbers of any format as unsigned keys of 64 bits, which compare as the numbers do. NaN has the largest key. A format
// of up to four bytes uses only the high word.
module keys;

import numbers;

static const uint SIGN = 0x80000000;

uint2 aligned_left(uint2 bits, uint format) {
    return bytes_of(format) == 8 ? bits : uint2(0, bits.x << 32 - 8 * bytes_of(format));
}

public bool is_zero(uint2 bits, uint format) {
    uint2 whole = aligned_left(bits, format);
    return (whole.x | whole.y & (is_float_format(format) ? ~SIGN : ~0u)) == 0;
}

// With `is_reversed`, a larger number has a smaller key, but NaN is still the largest. Negative zero is below zero.
public uint2 key_of(uint2 bits, uint format, bool is_reversed) {
    uint2 key = aligned_left(bits, format);
    uint fraction = kind_of(format) == BRAIN_FLOAT || bytes_of(format) == 4 ? 23 : bytes_of(format) == 2 ? 26 : 20;
    bool is_nan = is_float_format(format) && (key.y & ~SIGN | uint(key.x != 0)) > SIGN - (1u << fraction);
    if (is_float_format(format)) key ^= uint(int(key.y) >> 31) | uint2(0, SIGN);
    if (kind_of(format) == SIGNED) key.y ^= SIGN;
    key = is_nan ? uint2(~0u) : is_reversed ? ~key : key;
    return uint2(bytes_of(format) == 8 ? key.x : 0, key.y);
}

// The same, but the two zeros have one key.
public uint2 rank_of(uint2 bits, uint format, bool is_reversed) {
    return key_of(is_float_format(format) && is_zero(bits, format) ? uint2(0) : bits, format, is_reversed);
}

public uint2 bits_of_key(uint2 key, uint format, bool is_reversed) {
    uint2 bits = is_reversed ? ~key : key;
    if (is_float_format(format)) bits ^= ~uint(int(bits.y) >> 31) | uint2(0, SIGN);
    if (kind_of(format) == SIGNED) bits.y ^= SIGN;
    return bytes_of(format) == 8 ? bits : uint2(bits.y >> 32 - 8 * bytes_of(format), 0);
}

public bool is_below(uint2 key, uint2 other) { return key.y == other.y ? key.x < other.x : key.y < other.y; }
