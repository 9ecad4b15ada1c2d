// Copies elements between any two orders. With `offsets`, one side also takes a part of each address from those, which
// makes it a gather or a scatter.
import attributes;
import storage;
import strided;

[buffer("u32", "0")] RWByteAddressBuffer source;
[buffer("u32", "0")] RWByteAddressBuffer offsets;
[buffer("u32", "0")] RWByteAddressBuffer result;

static const uint INDEXED = 3;
static const uint NOWHERE = 0xffffffff;  // an offset whose element is not written, or is read as zeros

[SpecializationConstant] const uint axes = 1;
[SpecializationConstant] const uint bytes = 4;
[SpecializationConstant] const uint source_access = STRIDED;
[SpecializationConstant] const uint result_access = STRIDED;

void copy<let AXES : uint>(
    Cursor<AXES> cursor, uint source_walk[AXES + 1], uint offsets_walk[AXES + 1], uint result_walk[AXES + 1])
{
    Quad quad = {};
    uint4 added = 0;
    if (source_access == INDEXED || result_access == INDEXED) added = cursor.load(offsets, offsets_walk, 4, STRIDED).low;
    uint4 places = added + (source_access == INDEXED ? cursor.addresses(source_walk) : cursor.addresses(result_walk));
    if (source_access != INDEXED) quad = cursor.load(source, source_walk, bytes, source_access);
    [ForceUnroll] for (uint at = 0; at < 4; at++) {
        if (!cursor.has(at) || added[at] == NOWHERE) continue;
        if (source_access == INDEXED) quad[at] = load_bits(source, places[at], bytes);
        if (result_access == INDEXED) store_bits(result, places[at], bytes, quad[at]);
    }
    if (result_access != INDEXED) cursor.store(result, result_walk, bytes, result_access, quad);
}

#define ENTRY(name, AXES) \
    [kernel_name(#name)] [domain("runtime")] [status("internal")] \
    [grid("fold(ceil_div(count, 4))")] [work("2 * count * bytes")] [shader("compute")] [numthreads(256, 1, 1)] \
    void name(uint3 id : SV_DispatchThreadID, uniform uint count, uniform uint sizes[AXES], \
              uniform uint source_walk[AXES + 1], uniform uint offsets_walk[AXES + 1], uniform uint result_walk[AXES + 1]) { \
        if (folded_index(id) > (count - 1) / 4) return; \
        copy<AXES>({ sizes, axes, count, 4 * folded_index(id) }, source_walk, offsets_walk, result_walk); \
    }

// Six axes fill the push constants that every device has. A buffer of 2^32 bytes has at most 32 that are longer than 1.
ENTRY(copy_strided, 6)
ENTRY(copy_many_axes, 32)
