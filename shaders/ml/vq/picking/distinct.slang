// Finds the best of each set of equal rows of `matrix` [rows, code_dim], unless the first word of `wanted` is 0.
//
// `places` gets the bucket of `table` for each row with a positive priority. The rows of `barred` are entered too,
// numbered after those of `matrix`. They yield their bucket to any row, but leave their mark on it.
import attributes;
import "../common/hashing";
import "../common/quads";
import storage;
import table;

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint matrix_index;
    [buffer("f32", "barred_rows * code_dim")] uint barred_index;
    [buffer("f32", "")] [shape("rows")] uint priorities_index;
    [buffer("u32|i32", "1")] uint wanted_index;
    [buffer("u32", "")] [shape("buckets")] uint table_index;
    [buffer("u32", "")] [shape("rows")] uint places_index;
    [buffer("i32", "")] [shape("most")] [overwrites] uint picks_index;
    uint rows;
    uint barred_rows;
    uint code_dim;
    uint buckets;  // a multiple of four, and more than rows + barred_rows
    uint most;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

bool is_idle() { return load_i32(storage_buffers[push.wanted_index], 0) <= 0; }

// With zeros of either sign alike.
uint4 bits_of(uint entry, uint quad) {
    bool aligned = push.code_dim % 4 == 0;
    float4 values;
    if (entry < push.rows) values = load_quad(storage_buffers[push.matrix_index], entry, quad, push.code_dim, aligned);
    else values = load_quad(storage_buffers[push.barred_index], entry - push.rows, quad, push.code_dim, aligned);
    return select(asuint(values) == 0x80000000, uint4(0), asuint(values));
}

uint hash_of(uint entry) {
    uint4 columns = uint4(1, 2, 3, 4);
    for (uint quad = 0; quad < quads_in(push.code_dim); quad++) {
        uint4 bits = bits_of(entry, quad);
        [ForceUnroll] for (uint column = 0; column < 4; column++) {
            columns[column] = scrambled(columns[column] + bits[column]);
        }
    }
    return scrambled(scrambled(scrambled(columns.x + columns.y * 3) + columns.z) + columns.w);
}

bool are_equal(uint entry, uint other) {
    for (uint quad = 0; quad < quads_in(push.code_dim); quad++) {
        if (any(bits_of(entry, quad) != bits_of(other, quad))) return false;
    }
    return true;
}

uint2 key_of(uint entry) {
    if (entry >= push.rows) return uint2(0, entry);
    return uint2(priority_bits(load_u32(storage_buffers[push.priorities_index], entry)), entry);
}

// `held` may be stale: a bucket only ever passes to a better row of the same value.
void contest(uint bucket, uint held, uint own, uint2 key) {
    while (is_better(key, key_of(entry_in(held, push.rows + push.barred_rows)))) {
        uint found;
        storage_buffers[push.table_index].InterlockedCompareExchange(bucket * 4, held, own | (held & BARRED), found);
        if (found == held) return;
        held = found;
    }
}

[kernel_name("vq_pick_clear")] [domain("ml")] [status("internal")]
[grid("fold(max(buckets / 4, most))")]
[shader("compute")] [numthreads(256, 1, 1)]
void clear(uint3 id : SV_DispatchThreadID) {
    uint index = folded_index(id);
    if (index < push.most) store_i32(storage_buffers[push.picks_index], index, -1);
    if (index < push.buckets / 4 && !is_idle()) store_u32x4(storage_buffers[push.table_index], index * 4, uint4(EMPTY));
}

[kernel_name("vq_pick_distinct")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows + barred_rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void enter(uint3 id : SV_DispatchThreadID) {
    uint entry = folded_index(id), entries = push.rows + push.barred_rows;
    if (entry >= entries || is_idle()) return;
    uint2 key = key_of(entry);
    bool is_barred = entry >= push.rows;
    if (key.x == 0 && !is_barred) return;

    let words = storage_buffers[push.table_index];
    uint hash = hash_of(entry), tag_mask = ~(BARRED | entry_mask(entries));
    uint own = (is_barred ? BARRED : 0) | (scrambled(hash) & tag_mask) | (entry + 1);
    uint bucket = hash % push.buckets, held;
    for (;; bucket = (bucket + 1) % push.buckets) {
        held = load_u32(words, bucket);  // so that a crowd of equal rows does not queue for one atomic
        if (held == EMPTY) words.InterlockedCompareExchange(bucket * 4, EMPTY, own, held);
        if (held == EMPTY) break;
        if (((held ^ own) & tag_mask) == 0 && are_equal(entry, entry_in(held, entries))) break;
    }
    if (is_barred) {
        if (held != EMPTY && (held & BARRED) == 0) words.InterlockedOr(bucket * 4, BARRED);
        return;
    }
    if (held != EMPTY) contest(bucket, held, own, key);
    store_u32(storage_buffers[push.places_index], entry, bucket);
}
