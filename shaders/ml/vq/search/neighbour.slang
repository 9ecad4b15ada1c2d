// A row of the base and its distance from one query, in three words that sort nearest first, then by index.
// A list is k of them in that order. Lists are stored as [lists, rows, k, 3].
module neighbour;

import "../nearest/double_float";
import storage;

static const uint LAST = 0xffffffff, SIGN = 0x80000000, NAN_BITS = 0x7fc00000;
static const int EXPONENT_BIAS = 512;
static const uint NO_LOW_PART = 1 << 29;

public struct Neighbour {
    // xy: the distance, as a sign, 10 bits of exponent, 23 of its high part and 30 for its low part. z: the index.
    public uint3 words;

    // What fills up a list.
    public static Neighbour none() { return Neighbour(uint3(LAST)); }

    // A row that has no distance. Its index only keeps it distinct.
    public static Neighbour unusable(uint index) { return Neighbour(uint3(LAST, LAST, index)); }

    public static Neighbour at(DoubleFloat distance, uint index) {
        if (distance.exponent <= -EXPONENT_BIAS) return Neighbour(uint3(SIGN, NO_LOW_PART, index));
        uint high = asuint(distance.high), low = asuint(distance.low), fraction = high & 0x7fffff;
        uint step = (low & ~SIGN) >> 1, rest = ((high ^ low) & SIGN) == 0 ? NO_LOW_PART + step : NO_LOW_PART - step;
        uint exponent = uint(distance.exponent + EXPONENT_BIAS);
        uint2 magnitude = uint2(SIGN | (exponent << 21) | (fraction >> 2), (fraction << 30) | rest);
        return Neighbour(uint3((high & SIGN) == 0 ? magnitude : ~magnitude, index));
    }

    public static Neighbour near(float estimate, uint index) {
        return at(DoubleFloat.of(Pairs(float4(estimate), float4(0)), 0), index);
    }

    public static Neighbour load(RWByteAddressBuffer lists, uint entry) {
        uint word = 3 * entry;
        return Neighbour(uint3(load_u32(lists, word), load_u32(lists, word + 1), load_u32(lists, word + 2)));
    }

    public void store(RWByteAddressBuffer lists, uint entry) {
        [ForceUnroll] for (uint part = 0; part < 3; part++) store_u32(lists, 3 * entry + part, words[part]);
    }

    public bool is_found() { return words.x != LAST; }
    public uint index() { return words.z; }

    // The nearest f32: infinite above its range, and zero below its normal range.
    public float distance() {
        uint2 magnitude = (words.x & SIGN) != 0 ? words.xy : ~words.xy;
        uint high = (~words.x & SIGN) | 0x3f800000 | ((magnitude.x << 2) & 0x7fffff) | (magnitude.y >> 30);
        return DoubleFloat(asfloat(high), 0, int((magnitude.x & ~SIGN) >> 21) - EXPONENT_BIAS).rounded();
    }

    // Writes it as the caller gets it.
    public void finish(RWByteAddressBuffer distances, RWByteAddressBuffer indices, uint element, bool is_cosine) {
        float rounded = is_cosine ? clamp(distance(), 0, 2) : distance();
        store_u32(distances, element, is_found() ? asuint(rounded) : NAN_BITS);
        store_i32(indices, element, is_found() ? int(index()) : -1);
    }

    public bool is_before(Neighbour other) {
        uint3 theirs = other.words;
        return words.x != theirs.x ? words.x < theirs.x : words.y != theirs.y ? words.y < theirs.y : words.z < theirs.z;
    }
}
