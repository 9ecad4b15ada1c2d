// Elements of 1, 2, 4 or 8 bytes, anywhere in a buffer. Addresses count bytes, and are multiples of the element's size
// or of 4. An element's bits are a uint2, low word first, with zeros above them. The host's side is `runtime/strides.py`.
module strided;

import storage;

// How a kernel reaches an operand. A DENSE one has its elements in order, and starts at a multiple of four of them.
public static const uint ABSENT = 0, DENSE = 1, STRIDED = 2;

public uint2 load_bits(RWByteAddressBuffer buffer, uint address, uint bytes) {
    if (bytes == 1) return uint2(load_u8(buffer, address), 0);
    if (bytes == 2) return uint2(load_u16(buffer, address / 2), 0);
    return uint2(load_u32(buffer, address / 4), bytes == 8 ? load_u32(buffer, address / 4 + 1) : 0);
}

// Safe beside the threads that write the rest of the word.
public void store_bits(RWByteAddressBuffer buffer, uint address, uint bytes, uint2 bits) {
    if (bytes == 1) store_u8(buffer, address, bits.x);
    else if (bytes == 2) store_u16(buffer, address / 2, bits.x);
    else store_u32(buffer, address / 4, bits.x);
    if (bytes == 8) store_u32(buffer, address / 4 + 1, bits.y);
}

// The bits of four elements.
public struct Quad {
    public uint4 low = 0;
    public uint4 high = 0;

    public __subscript(uint at) -> uint2 {
        get { return uint2(low[at], high[at]); }
        set { low[at] = newValue.x; high[at] = newValue.y; }
    }
}

// Four neighbours in one access, or two. `address` is a multiple of their size, or of 16.
public Quad load_quad(RWByteAddressBuffer buffer, uint address, uint bytes) {
    Quad quad = {};
    if (bytes == 1) quad.low = load_u32(buffer, address / 4) >> uint4(0, 8, 16, 24) & 0xff;
    else if (bytes == 2) quad.low = load_u32x2(buffer, address / 4).xxyy >> uint4(0, 16, 0, 16) & 0xffff;
    else quad.low = load_u32x4(buffer, address / 4);
    if (bytes == 8) {
        uint4 first = quad.low, second = load_u32x4(buffer, address / 4 + 4);
        quad = { uint4(first.xz, second.xz), uint4(first.yw, second.yw) };
    }
    return quad;
}

public void store_quad(RWByteAddressBuffer buffer, uint address, uint bytes, Quad quad) {
    uint4 low = quad.low;
    if (bytes == 1) store_u32(buffer, address / 4, low.x | low.y << 8 | low.z << 16 | low.w << 24);
    else if (bytes == 2) store_u32x2(buffer, address / 4, low.xz | low.yw << 16);
    else if (bytes == 4) store_u32x4(buffer, address / 4, low);
    else {
        store_u32x4(buffer, address / 4, uint4(quad[0], quad[1]));
        store_u32x4(buffer, address / 4 + 4, uint4(quad[2], quad[3]));
    }
}

// Four successive elements of a shape, which one thread takes from each operand. An operand's `walk` is the address of
// its first element, and then its stride on each axis. Negative strides wrap, and one of zero broadcasts.
public struct Cursor<let AXES : uint> {
    public uint sizes[AXES];  // the innermost first
    public uint axes;         // how many are in use, which is best a specialization constant
    public uint count;        // of all the elements
    public uint first;        // a multiple of four, below `count`

    public bool has(uint at) { return at < count - first; }

    // An element past the end has the address of the last.
    public uint4 addresses(uint walk[AXES + 1]) {
        uint4 rest = min(first + uint4(0, 1, 2, 3), count - 1), found = walk[0];
        [unroll] for (uint axis = 0; axis < axes; axis++) {
            uint4 outer = axis + 1 < axes ? rest / sizes[axis] : uint4(0);
            found += (rest - outer * sizes[axis]) * walk[axis + 1];
            rest = outer;
        }
        return found;
    }

    public Quad load(RWByteAddressBuffer buffer, uint walk[AXES + 1], uint bytes, uint access) {
        if (access == DENSE && has(3)) return load_quad(buffer, walk[0] + first * bytes, bytes);
        Quad quad = {};
        uint4 places = addresses(walk);
        [ForceUnroll] for (uint at = 0; at < 4; at++) quad[at] = load_bits(buffer, places[at], bytes);
        return quad;
    }

    public void store(RWByteAddressBuffer buffer, uint walk[AXES + 1], uint bytes, uint access, Quad quad) {
        if (access == DENSE && has(3)) return store_quad(buffer, walk[0] + first * bytes, bytes, quad);
        uint4 places = addresses(walk);
        [ForceUnroll] for (uint at = 0; at < 4; at++) if (has(at)) store_bits(buffer, places[at], bytes, quad[at]);
    }
}
