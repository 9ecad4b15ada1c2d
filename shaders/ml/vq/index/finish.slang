// The last pass of a search of an index: a workgroup merges one query's lists, and writes them as distances and ids.
import attributes;
import storage;

struct PushConstants {
    uint shares;
    uint rows;
    [bounds("1", "512")] uint k;
    uint first_row;
    uint all_rows;
    uint metric;
};
[[vk::push_constant]] PushConstants push;

#include "nearest.slangh"

[buffer("u32", "")] [shape("shares, rows, k, 4")] RWByteAddressBuffer entries;
[buffer("f32", "(first_row + rows) * k")] [shape("all_rows, k")] RWByteAddressBuffer distances;
[buffer("i64", "(first_row + rows) * k")] [shape("all_rows, k")] RWByteAddressBuffer ids;

static const uint NAN_BITS = 0x7fc00000;

Entry entry_at(uint query, uint share, uint place) {
    return Entry(load_u32x4(entries, 4 * ((share * push.rows + query) * push.k + place)));
}

[kernel_name("vq_index_finish")] [domain("ml")] [status("internal")]
[grid("fold(rows * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint query = folded_group(workgroup, THREADS), others = push.shares - 1;
    if (query >= push.rows) return;
    for (uint place = thread; place < push.k; place += THREADS) nearest[place] = entry_at(query, 0, place).words;
    if (thread == 0) queue_length = 0;
    GroupMemoryBarrierWithGroupSync();
    // Every list's first entry comes before any second one, so few later ones get into the queue.
    for (uint first = 0; first < others * push.k; first += THREADS) {
        uint number = first + thread;
        if (number < others * push.k) {
            let entry = entry_at(query, 1 + number % others, number / others);
            if (entry.is_before(Entry(nearest[push.k - 1]))) enqueue(entry.words);
        }
        uint length = settled_length();
        if (length > (first + THREADS >= others * push.k ? 0 : THREADS / 2)) merge_queue(length, thread);
    }
    for (uint place = thread; place < push.k; place += THREADS) {
        let entry = Entry(nearest[place]);
        uint element = (push.first_row + query) * push.k + place;
        store_u32(distances, element, entry.is_found() ? asuint(entry.reported(push.metric)) : NAN_BITS);
        store_u32x2(ids, 2 * element, entry.is_found() ? entry.id() : uint2(~0u));
    }
}
