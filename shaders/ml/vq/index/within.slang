// Lists the probed rows of one segment that are within each query's radius, for `count` keys from `first_key` on.
// A thread takes one row of one block.
//
// `found` is records in no order, as RECORD in hostrt/vq/index/passes.py lays them out. The first word of the first
// counts the others. It must start as zero, and goes on counting when they no longer fit.
#include "fields.slangh"
import blocks;
import attributes;

struct PushConstants {
    STORED_FIELDS;
    uint rows;
    [bounds("1", "1048576")] uint probes;
    uint width;
    uint first_key;
    [bounds("0", "16777216")] uint count;
    uint records;
};
[[vk::push_constant]] PushConstants push;

#include "measuring.slangh"

[buffer("u32", "")] [shape("rows, probes, 4")] RWByteAddressBuffer spans;
[buffer("u32", "rows * width")] RWByteAddressBuffer keys;
[buffer("u32", "")] [shape("records, 6")] RWByteAddressBuffer found;

// The radii follow the queries, since a kernel may have only eight buffers.
float radius_of(uint query) { return load_f32(queries, push.rows * push.dim + query); }

[kernel_name("vq_index_within")] [domain("ml")] [status("internal")]
[work("count * 16 * (dim + 16)")] [grid("fold(count * 16)")]
[shader("compute")] [numthreads(128, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint thread = folded_index(id), key = push.first_key + thread / BLOCK_ROWS;
    if (thread / BLOCK_ROWS >= push.count) return;
    uint query = key / push.width, block = key % push.width, reach = reach_of(radius_of(query));
    let own = Spans(spans, query, push.probes);
    if (block >= own.blocks()) return;
    if (load_u32(keys, key) > reach) return;
    uint2 row = own.row_of(block, thread % BLOCK_ROWS);
    if (row.x == NOWHERE) return;
    if (!may_be_found(row.x)) return;
    if (estimated(query, row).x > reach) return;
    let entry = resolved(query, row);
    float distance = entry.reported(metric);
    if (!entry.is_found() || ordinal_of(distance) > ordinal_of(radius_of(query))) return;
    uint record;
    found.InterlockedAdd(0, 1, record);
    if (++record >= push.records) return;
    store_u32x2(found, 6 * record, entry.words.yx);
    store_u32x2(found, 6 * record + 2, entry.id());
    store_u32x2(found, 6 * record + 4, uint2(asuint(distance), query));
}
