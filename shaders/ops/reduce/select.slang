// Keeps what a mask marks, in order. A workgroup takes a tile of 32 elements for each thread. The first pass packs the
// mask into bits and counts each tile's, a scan adds up those counts, and the second pass moves the elements.
import attributes;
import storage;
import workgroup;

static const uint THREADS = 256, TILE = 32 * THREADS;
// Elements loaded before any is stored, so that their latencies overlap.
static const uint BATCH = 16;
// If a tile keeps at most this many, each thread looks only for the marks in its own word.
static const uint FEW = TILE / 16;

[shape("tiles, 256")] [overwrites] RWStructuredBuffer<uint> marks;

// A bit for each byte of a word that is not zero. The product gathers the bytes' highest bits.
uint bits_of_bytes(uint word) { return (((word & 0x7f7f7f7f) + 0x7f7f7f7f | word) & 0x80808080) * 0x00204081 >> 28; }

[kernel_name("array_mark")] [domain("ops")] [status("internal")] [grid("fold(256 * tiles)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void mark(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex, [buffer("bool", "count")] uniform RWByteAddressBuffer mask,
    [shape("tiles")] [overwrites] uniform RWStructuredBuffer<int> counts, uniform uint count, uniform uint tiles)
{
    uint tile = folded_group(group, THREADS), first = tile * TILE + 32 * thread, bits = 0;
    if (tile >= tiles) return;
    if (first + 31 < count) {
        uint4 low = load_u32x4(mask, first / 4), high = load_u32x4(mask, first / 4 + 4);
        [unroll] for (uint at = 0; at < 4; at++) {
            bits |= (bits_of_bytes(low[at]) | bits_of_bytes(high[at]) << 16) << 4 * at;
        }
    } else {
        for (uint at = first; at < count; at++) bits |= uint(load_u8(mask, at) != 0) << at % 32;
    }
    marks[tile * THREADS + thread] = bits;
    uint total = workgroup_sum<THREADS>(countbits(bits), thread);
    if (thread == 0) counts[tile] = total;
}

// Each element has the address `start + position * stride`. The result is that number, or else the word at it.
[SpecializationConstant] const bool loads = false;
// Whether the result has room for every element, with zeros or for addresses all ones after those that are kept.
[SpecializationConstant] const bool pads = false;

groupshared uint2 words[THREADS];  // the marks of 32 elements, and how many are kept before them

[kernel_name("array_select")] [domain("ops")] [status("internal")] [grid("fold(256 * tiles)")] [work("8 * count")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void select_marked(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex, [buffer("u32", "0")] uniform RWByteAddressBuffer source,
    [shape("tiles")] uniform StructuredBuffer<int> ends, [buffer("any", "0")] uniform RWByteAddressBuffer result,
    uniform uint count, uniform uint tiles, uniform uint start, uniform uint stride)
{
    uint tile = folded_group(group, THREADS);
    if (tile >= tiles) return;
    uint own = marks[tile * THREADS + thread], end = ends[tile], all_kept = pads ? ends[tiles - 1] : 0, kept;
    uint before = sum_before<THREADS>(countbits(own), thread, kept);
    if (kept <= FEW && !pads) {
        for (uint place = end - kept + before; own != 0; own &= own - 1) {
            uint address = start + (tile * TILE + 32 * thread + firstbitlow(own)) * stride;
            store_u32(result, place++, loads ? source.Load(address) : address);
        }
        return;
    }
    words[thread] = uint2(own, end - kept + before);
    GroupMemoryBarrierWithGroupSync();
    uint bit = 1u << thread % 32;
    for (uint first = thread; first < TILE; first += BATCH * THREADS) {
        uint values[BATCH];
        [unroll] for (uint step = 0; step < BATCH; step++) {
            uint at = first + step * THREADS;
            values[step] = start + (tile * TILE + at) * stride;
            if (loads && (words[at / 32].x & bit) != 0) values[step] = source.Load(values[step]);
        }
        [unroll] for (uint step = 0; step < BATCH; step++) {
            uint at = first + step * THREADS, position = tile * TILE + at;
            uint2 word = words[at / 32];
            uint place = word.y + countbits(word.x & bit - 1);
            if ((word.x & bit) != 0) store_u32(result, place, values[step]);
            else if (pads && position < count) store_u32(result, all_kept + position - place, loads ? 0 : ~0u);
        }
    }
}
