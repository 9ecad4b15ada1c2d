// The order of the elements of any dtype, from their bits alone.
module order;

import strided;

[SpecializationConstant] public const uint bytes = 4;
[SpecializationConstant] public const uint kind = 0;

static const uint INTEGER = 0, FLOAT = 1, BOOLEAN = 2;

// The fields are about an element's top word, which for up to four bytes is all of it.
public struct Order {
    uint sign;      // its sign bit, or 0 if it has none
    uint infinity;  // of a float
    uint reversal;  // all ones if the largest comes first, and otherwise 0

    // An unsigned integer whose low bits are in this order. NaN is the largest, and the two zeros are equal.
    public uint2 key(uint2 bits) {
        uint top = bytes == 8 ? bits.y : bits.x, rest = bytes == 8 ? bits.x : 0, magnitude = top & ~sign;
        uint2 ordered = uint2(rest, kind == BOOLEAN ? uint(top != 0) : top ^ sign);
        if (kind == FLOAT) {
            ordered = select(bool2(top >= sign), uint2(0u - rest, sign - magnitude - uint(rest != 0)), ordered);
            ordered = select(bool2((magnitude | uint(rest != 0)) > infinity), uint2(0, sign + (sign - 1)), ordered);
        }
        return bytes == 8 ? ordered ^ reversal : uint2((ordered.y ^ reversal) & ~0u >> 32 - 8 * min(bytes, 4), 0);
    }

    // The bits of an element that no other comes after.
    public uint2 last() {
        uint top = reversal == 0 ? ~sign : kind == FLOAT ? sign | infinity : sign;
        return uint2(bytes == 8 ? ~reversal : top, top);
    }
}

public uint2 load_element(RWByteAddressBuffer buffer, uint at) { return load_bits(buffer, at * bytes, bytes); }

public void store_element(RWByteAddressBuffer buffer, uint at, uint2 bits) {
    store_bits(buffer, at * bytes, bytes, bits);
}

// The bits of a key from `shift` to the end of their word.
public uint bits_from(uint2 key, uint shift) { return (bytes == 8 && shift >= 32 ? key.y : key.x) >> shift % 32; }
