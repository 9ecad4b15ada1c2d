// Writes the Spans of each query in one segment. A query with NaN or inf gets empty ones. A workgroup takes one query.
// If the pairs of a query and a list are `is_grouped`, each one also gets the place of its first key.
import blocks;
import attributes;
import storage;
import workgroup;

static const uint THREADS = 64;

[buffer("f32", "")] [shape("rows, dim")] RWByteAddressBuffer queries;
[buffer("i32", "")] [shape("rows, probes")] RWByteAddressBuffer probed;
[buffer("u32", "1")] RWByteAddressBuffer layout;  // starts with each list's first row, and the end of the last
[buffer("i32", "is_grouped ? rows * probes : 0")] RWByteAddressBuffer slots;
[buffer("u32", "is_grouped ? 4 * rows * probes : 0")] RWByteAddressBuffer pair_facts;
[buffer("u32", "")] [shape("rows, probes, 4")] [overwrites] RWByteAddressBuffer spans;

[kernel_name("vq_index_spans")] [domain("ml")] [status("internal")]
[grid("fold(rows * 64)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex, uniform uint rows, uniform uint dim,
          uniform uint probes, uniform uint width, uniform uint is_grouped)
{
    uint query = folded_group(workgroup, THREADS), earlier = 0;
    if (query >= rows) return;
    bool is_usable = true;
    for (uint column = thread; column < dim; column += THREADS)
        is_usable &= is_finite(load_f32(queries, query * dim + column));
    is_usable = workgroup_all<THREADS>(is_usable, thread);
    for (uint first = 0; first < probes; first += THREADS) {
        uint pair = query * probes + min(first + thread, probes - 1), total;
        int list = is_usable && first + thread < probes ? load_i32(probed, pair) : -1;
        uint2 ends = list < 0 ? uint2(0) : uint2(load_u32(layout, list), load_u32(layout, list + 1));
        uint blocks = blocks_in(ends.y - ends.x), before = earlier + sum_before<THREADS>(blocks, thread, total);
        earlier += total;
        if (first + thread >= probes) continue;
        store_u32x4(spans, 4 * pair, uint4(max(list, 0), ends, before + blocks));
        uint first_key = list < 0 ? NOWHERE : query * width + before;
        if (is_grouped != 0) store_u32(pair_facts, 4 * load_u32(slots, pair), first_key);
    }
}
