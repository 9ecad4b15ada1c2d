// How threads share the lines of a tensor of shape (outer, length, columns), which run along its middle axis.
//
// A line is cut into chunks, and a power of two of *lanes* works on each chunk. `width` neighbouring threads take
// neighbouring columns, so that they read whole cache lines. The host's side is hostrt/ops/lines.py.
module lines;

import storage;
import strided;

public static const uint THREADS = 256;
public static const uint MAX_BATCH = 4;

// A thread takes *quads* of four successive elements. This is whether it can read one in a single access.
[SpecializationConstant] const bool loads_quads = false;
// The quads that a thread asks for before it uses any, so that their latencies overlap.
[SpecializationConstant] public const uint batch = MAX_BATCH;

public struct Lines {
    public uint slots;    // outer * chunks * pitch
    public uint length;
    public uint chunk;    // a multiple of four, unless it is the whole length
    public uint chunks;
    public uint columns;
    public uint pitch;    // the columns, or `width` if that is more
    public uint lane_bits;
    public uint width_bits;
    public uint start;    // this and the strides count bytes
    public uint outer_stride;
    public uint stride;
    public uint column_stride;
}

// One thread's chunk.
public struct Share {
    public bool is_needed;  // whether any thread of the workgroup has a chunk
    public bool exists;
    public uint lanes, lane;
    public uint place;      // the thread's number, if those of a chunk were neighbours
    public uint outer, chunk, column;
    public uint number;     // among (outer, chunks, columns)
    public uint first, length;
    uint address, stride;

    public __init(Lines lines, uint group, uint thread) {
        uint width_bits = lines.width_bits, first_slot = group * (THREADS >> lines.lane_bits);
        lanes = 1u << lines.lane_bits;
        lane = thread >> width_bits & lanes - 1;
        uint own_slot = (thread >> width_bits + lines.lane_bits << width_bits) + (thread & (1u << width_bits) - 1);
        place = own_slot * lanes + lane;
        uint slot = first_slot + own_slot, piece = slot;
        if (lines.pitch > 1) piece /= lines.pitch;
        outer = piece;
        if (lines.chunks > 1) outer /= lines.chunks;
        column = slot - piece * lines.pitch;
        chunk = piece - outer * lines.chunks;
        number = piece * lines.columns + column;
        is_needed = first_slot < lines.slots;
        exists = slot < lines.slots && column < lines.columns;
        first = chunk * lines.chunk;
        length = exists ? min(lines.length - first, lines.chunk) : 0;
        stride = lines.stride;
        address = lines.start + outer * lines.outer_stride + first * stride + column * lines.column_stride;
    }

    // They leave up to three elements.
    public uint quads() { return length / 4; }

    public uint2 element(RWByteAddressBuffer source, uint at, uint bytes) {
        return load_bits(source, address + at * stride, bytes);
    }

    // Past the last, it gives the last.
    public Quad quad(RWByteAddressBuffer source, uint number, uint bytes) {
        uint at = min(number, quads() - 1);
        if (loads_quads) return load_quad(source, address + 4 * at * bytes, bytes);
        Quad found = {};
        [unroll] for (uint part = 0; part < 4; part++) found[part] = element(source, 4 * at + part, bytes);
        return found;
    }
}
