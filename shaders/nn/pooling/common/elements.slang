// Reading and writing a tensor whose element type is a specialization constant.
// Values pass through as f32, and 16-bit results are written as whole words wherever one thread has both halves.
module elements;

__exported import "../../../ops/formats";
import storage;

[SpecializationConstant] public const uint source_format = 0;
[SpecializationConstant] public const uint result_format = 0;
// Whether each element is squared as it is decoded, for an average that is part of a norm.
[SpecializationConstant] public const bool squares = false;

// The two 16-bit elements from `element` on, given the word that holds it and the next.
public uint shifted_pair(uint word, uint next, uint element) {
    return (word >> ((element & 1) * 16)) + next * ((element & 1) << 16);
}

// Replaces the halves of a word that lie outside the image, if the first is in `column`.
public uint mask_pair(uint pair, uint outside, bool has_row, uint column, uint width) {
    uint mask = select(has_row, (column < width ? 0xffff : 0) | (column + 1 < width ? 0xffff0000 : 0), 0);
    return (pair & mask) | (outside & ~mask);
}

public struct Elements {
    public RWByteAddressBuffer buffer;
    public uint format;
    // Whether a 16-bit element is only moved to the top of its f32, and not converted. Maxima keep their bits so.
    public bool verbatim = false;

    public uint per_word() { return format == WORD ? 1 : 2; }

    // A word filled with -inf.
    public uint lowest() { return format == WORD ? 0xff800000 : format == HALF ? 0xfc00fc00 : 0xff80ff80; }

    // The words that hold `width` elements (1, 2, 4, or four words), from a multiple of `width`. Decoding is
    // separate, so that a thread can have all of its loads in flight before it uses the first.
    public uint4 fetch(uint element, uint width) {
        uint word = format == WORD ? element : element >> 1, words = format == WORD ? width : width / 2;
        if (words == 4) return load_u32x4(buffer, word);
        if (words == 2) return uint4(load_u32x2(buffer, word), 0, 0);
        return uint4(load_u32(buffer, word), 0, 0, 0);
    }

    // A word of 16-bit elements, `offset` words after that of `element`. Any may be asked for: it stays within `count`.
    public uint fetch_word(int element, uint offset, uint count) {
        return load_u32(buffer, min(uint(element >> 1) + offset, (count - 1) >> 1));
    }

    public float4 decode(uint4 words, uint element, uint width) {
        float4 values = asfloat(words);
        if (format != WORD)
            values = float4(unpack(width == 1 ? words.x >> (element & 1) * 16 : words.x), unpack(words.y));
        return squares ? values * values : values;
    }

    public float load(uint element) { return decode(fetch(element, 1), element, 1).x; }

    // Stores `width` elements at a multiple of `width`. A lone 16-bit element takes two atomics.
    public void store(uint element, uint width, float4 values) {
        if (format != WORD && width == 1) {
            store_u16(buffer, element, pack(values.xx));
            return;
        }
        uint4 bits = format == WORD ? asuint(values) : uint4(pack(values.xy), pack(values.zw), 0, 0);
        uint word = format == WORD ? element : element >> 1, words = format == WORD ? width : width / 2;
        if (words == 4) store_u32x4(buffer, word, bits);
        else if (words == 2) store_u32x2(buffer, word, bits.xy);
        else store_u32(buffer, word, bits.x);
    }

    // Stores the elements of a pair that lie from `start` up to `end`. `element` is even.
    public void store_pair(uint element, float2 values, uint start, uint end) {
        bool first = element >= start && element < end, second = element + 1 >= start && element + 1 < end;
        if (first && second) store(element, 2, values.xyxy);
        else if (first || second) store(element + uint(second), 1, second ? values.y : values.x);
    }

    // The same for four elements, from a multiple of four.
    public void store_four(uint element, float4 values, uint start, uint end) {
        if (element >= start && element + 4 <= end) {
            store(element, 4, values);
        } else if (element < end) {
            [loop] for (uint pair = 0; pair < 4; pair += 2)
                store_pair(element + pair, pair == 0 ? values.xy : values.zw, start, end);
        }
    }

    float2 unpack(uint word) { return format == HALF && !verbatim ? unpack_f16x2(word) : unpack_bf16x2(word); }

    public uint pack(float2 values) {
        if (verbatim) return (asuint(values.x) >> 16) | (asuint(values.y) & 0xffff0000);
        if (format == HALF) return pack_f16x2(values);
        // Cheaper than `pack_bf16x2`. No NaN here has all of its payload in the low half, so it need only not carry.
        uint2 bits = min(uint2(min(asint(values), 0x7fff0000)), 0xffff0000);
        bits += 0x7fff + (bits >> 16 & 1);
        return (bits.x >> 16) | (bits.y & 0xffff0000);
    }
}
