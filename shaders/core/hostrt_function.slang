// What the kernels of `hostrt.function` use. They share a file with the user's text, so every name has a prefix.
module hostrt_function;

import storage;
import strided;

public typealias hostrt_Cursor<let hostrt_axes : uint> = Cursor<hostrt_axes>;
public typealias hostrt_Quad = Quad;

public uint hostrt_thread(uint3 id) { return folded_index(id); }

public uint2 hostrt_load(RWByteAddressBuffer buffer, uint address, uint bytes) {
    return load_bits(buffer, address, bytes);
}

public void hostrt_store(RWByteAddressBuffer buffer, uint address, uint bytes, uint2 bits) {
    store_bits(buffer, address, bytes, bits);
}

// Slang's own casts of bits need integers of the same width, which a device may lack.
[ForceInline]
public hostrt_To hostrt_cast<hostrt_To, hostrt_From>(hostrt_From value) {
    return spirv_asm { result:$$hostrt_To = OpBitcast $value };
}
