// Typed access to byte-address buffers. Indices count elements, not bytes.
// Nothing here needs a device feature, so kernels that use it run on every backend.
module storage;

// Threads in one row of a `fold(...)` grid. The host's FOLD_WIDTH must agree.
public static const uint FOLD_WIDTH = 65536;

// This thread's number in a `[grid("fold(count)")]` launch, from SV_DispatchThreadID.
public uint folded_index(uint3 thread) { return thread.y * FOLD_WIDTH + thread.x; }

// This workgroup's number in such a launch, from SV_GroupID.
public uint folded_group(uint3 group, uint group_size) { return group.y * (FOLD_WIDTH / group_size) + group.x; }

// 32-bit elements.

public float load_f32(RWByteAddressBuffer buffer, uint element) { return buffer.Load<float>(element * 4); }
public uint load_u32(RWByteAddressBuffer buffer, uint element) { return buffer.Load<uint>(element * 4); }
public int load_i32(RWByteAddressBuffer buffer, uint element) { return buffer.Load<int>(element * 4); }
public void store_f32(RWByteAddressBuffer buffer, uint element, float value) {
    buffer.Store<float>(element * 4, value);
}
public void store_u32(RWByteAddressBuffer buffer, uint element, uint value) { buffer.Store<uint>(element * 4, value); }
public void store_i32(RWByteAddressBuffer buffer, uint element, int value) { buffer.Store<int>(element * 4, value); }

// Two or four elements in one access. `element` must be a multiple of that width.

public uint2 load_u32x2(RWByteAddressBuffer buffer, uint element) {
    return buffer.LoadAligned<uint2>((element >> 1) * 8);
}
public uint4 load_u32x4(RWByteAddressBuffer buffer, uint element) {
    return buffer.LoadAligned<uint4>((element >> 2) * 16);
}
public int4 load_i32x4(RWByteAddressBuffer buffer, uint element) { return asint(load_u32x4(buffer, element)); }
public float4 load_f32x4(RWByteAddressBuffer buffer, uint element) { return asfloat(load_u32x4(buffer, element)); }
public void store_u32x2(RWByteAddressBuffer buffer, uint element, uint2 value) {
    buffer.Store<uint2>((element >> 1) * 8, value, 8);
}
public void store_u32x4(RWByteAddressBuffer buffer, uint element, uint4 value) {
    buffer.Store<uint4>((element >> 2) * 16, value, 16);
}
public void store_i32x4(RWByteAddressBuffer buffer, uint element, int4 value) {
    store_u32x4(buffer, element, asuint(value));
}
public void store_f32x4(RWByteAddressBuffer buffer, uint element, float4 value) {
    store_u32x4(buffer, element, asuint(value));
}

// Drivers may assume that floats are finite, so these test the bits.

public bool is_nan(float value) { return (asuint(value) & 0x7fffffff) > 0x7f800000; }
public bool is_finite(float value) { return (asuint(value) & 0x7f800000) != 0x7f800000; }

// Two 16-bit floats in a word, the first in its low half. Packing rounds bf16 to nearest even. For f16,
// Vulkan lets the driver choose between that and rounding toward zero.

public float2 unpack_f16x2(uint word) {
    // Slang's f16tof32 would need the Float16 and Int16 capabilities.
    return spirv_asm { result:$$float2 = OpExtInst glsl450 UnpackHalf2x16 $word };
}

public uint pack_f16x2(float2 value) {
    return spirv_asm { result:$$uint = OpExtInst glsl450 PackHalf2x16 $value };
}

public float2 unpack_bf16x2(uint word) { return asfloat(uint2(word << 16, word & 0xffff0000)); }

uint round_to_bf16(float value) {
    uint bits = asuint(value);
    return is_nan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

public uint pack_bf16x2(float2 value) { return round_to_bf16(value.x) | round_to_bf16(value.y) << 16; }

// Elements narrower than a word. These stores are atomic, so they are safe beside the threads that
// write the rest of the word, but slower than storing whole words.

// `element >> shift`, in a form by which checked mode knows that only that element is accessed.
uint word_of(uint element, uint shift) {
    uint width = 32 - shift;
    return spirv_asm { result:$$uint = OpBitFieldUExtract $element $shift $width };
}

void store_bits(RWByteAddressBuffer buffer, uint word, uint shift, uint mask, uint bits) {
    buffer.InterlockedAnd(word * 4, ~(mask << shift));
    buffer.InterlockedOr(word * 4, (bits & mask) << shift);
}

public uint load_u8(RWByteAddressBuffer buffer, uint element) {
    return load_u32(buffer, word_of(element, 2)) >> (element & 3) * 8 & 0xff;
}

public uint load_u16(RWByteAddressBuffer buffer, uint element) {
    return load_u32(buffer, word_of(element, 1)) >> (element & 1) * 16 & 0xffff;
}

public float load_f16(RWByteAddressBuffer buffer, uint element) { return unpack_f16x2(load_u16(buffer, element)).x; }
public float load_bf16(RWByteAddressBuffer buffer, uint element) { return asfloat(load_u16(buffer, element) << 16); }

public void store_u8(RWByteAddressBuffer buffer, uint element, uint value) {
    store_bits(buffer, word_of(element, 2), (element & 3) * 8, 0xff, value);
}

public void store_u16(RWByteAddressBuffer buffer, uint element, uint value) {
    store_bits(buffer, word_of(element, 1), (element & 1) * 16, 0xffff, value);
}

public void store_f16(RWByteAddressBuffer buffer, uint element, float value) {
    store_u16(buffer, element, pack_f16x2(float2(value, 0)));
}

public void store_bf16(RWByteAddressBuffer buffer, uint element, float value) {
    store_u16(buffer, element, round_to_bf16(value));
}

// A float format, for kernels that are generic over f32, f16 and bf16.
public interface IFloatFormat {
    static const uint PER_WORD;
    static float load(RWByteAddressBuffer buffer, uint element);
    // The elements of a word, and the reverse. With one element to a word, `y` is unused.
    static float2 unpack(uint word);
    static uint pack(float2 value);
}

public struct F32 : IFloatFormat {
    public static const uint PER_WORD = 1;
    public static float load(RWByteAddressBuffer buffer, uint element) { return asfloat(load_u32(buffer, element)); }
    public static float2 unpack(uint word) { return float2(asfloat(word), 0); }
    public static uint pack(float2 value) { return asuint(value.x); }
}

public struct F16 : IFloatFormat {
    public static const uint PER_WORD = 2;
    public static float load(RWByteAddressBuffer buffer, uint element) { return load_f16(buffer, element); }
    public static float2 unpack(uint word) { return unpack_f16x2(word); }
    public static uint pack(float2 value) { return pack_f16x2(value); }
}

public struct BF16 : IFloatFormat {
    public static const uint PER_WORD = 2;
    public static float load(RWByteAddressBuffer buffer, uint element) { return load_bf16(buffer, element); }
    public static float2 unpack(uint word) { return unpack_bf16x2(word); }
    public static uint pack(float2 value) { return pack_bf16x2(value); }
}

// Four elements of any format in one access. `element` must be a multiple of four.
public float4 load_x4<Format : IFloatFormat>(RWByteAddressBuffer buffer, uint element) {
    if (Format.PER_WORD == 1) return load_f32x4(buffer, element);
    uint2 words = load_u32x2(buffer, element >> 1);
    return float4(Format.unpack(words.x), Format.unpack(words.y));
}

public void store_x4<Format : IFloatFormat>(RWByteAddressBuffer buffer, uint element, float4 value) {
    if (Format.PER_WORD == 1) store_f32x4(buffer, element, value);
    else store_u32x2(buffer, element >> 1, uint2(Format.pack(value.xy), Format.pack(value.zw)));
}
