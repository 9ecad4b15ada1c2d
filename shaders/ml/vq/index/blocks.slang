// How a search of an index counts rows. Each list is cut into blocks, and a query has a key for each block of the lists
// that it probes: a distance that no row of the block is nearer than.
module blocks;

import storage;

// hostrt/vq/index/passes.py has the same number.
public static const uint BLOCK_ROWS = 16;
// Keys are ordinals. These are of a block that may hold anything, and of one with no row that may be found.
public static const uint UNKNOWN_KEY = 0, EMPTY_KEY = 0xffffffff;
// Beyond every key or estimate that says something, and within the error of one that does not.
public static const float FARTHEST = 1e37;
public static const uint NOWHERE = 0xffffffff;

// An unsigned integer that orders as the number does.
public uint ordinal_of(float value) { return asuint(value) ^ (asint(value) < 0 ? ~0u : 0x80000000); }

// The highest key of a row whose distance, rounded to f32, is at most this.
public uint reach_of(float distance) {
    if (!is_finite(distance)) return ordinal_of(asint(distance) < 0 ? -FARTHEST : FARTHEST);
    distance = clamp(distance, -FARTHEST, FARTHEST);
    return ordinal_of(distance + abs(distance) / 4194304 + 1e-35);
}

public uint blocks_in(uint rows) { return (rows + BLOCK_ROWS - 1) / BLOCK_ROWS; }

// The lists that one query probes. Each is a span of four words: the list, its first row in the segment, the end of its
// rows, and the end of its blocks among the query's.
public struct Spans {
    public RWByteAddressBuffer buffer;
    public uint query;
    public uint probes;

    uint word(uint probe) { return 4 * (query * probes + probe); }

    public uint blocks() { return load_u32(buffer, word(probes - 1) + 3); }

    // The place in the segment of one row of a block, or NOWHERE if its list ends before that; and the list.
    public uint2 row_of(uint block, uint row) {
        uint first = 0, last = probes - 1;
        while (first < last) {
            uint middle = (first + last) / 2;
            if (load_u32(buffer, word(middle) + 3) > block) last = middle;
            else first = middle + 1;
        }
        uint4 span = load_u32x4(buffer, word(first));
        uint place = span.y + (block + blocks_in(span.z - span.y) - span.w) * BLOCK_ROWS + row;
        return uint2(place < span.z ? place : NOWHERE, span.x);
    }
}
