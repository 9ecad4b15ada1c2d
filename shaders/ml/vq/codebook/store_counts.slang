// The reverse of `vq_codebook_load`: takes a ledger apart into a layer's buffers, and gives its dropped steps.
import attributes;
import ledger;
import storage;

struct PushConstants {
    [buffer("u32", "8 + 4 * num_codes")] uint ledger_index;
    [buffer("f32", "(book + 1) * num_codes")] uint cluster_size_index;
    [buffer("i64", "(book + 1) * num_codes")] uint ages_index;
    [buffer("i64", "book + 1")] uint steps_index;
    [buffer("i64", "book + 1")] uint revivals_index;
    [buffer("i32", "book + 1")] uint dropped_index;
    uint book;
    uint num_codes;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_codebook_store")] [domain("ml")] [status("internal")]
[grid("fold(num_codes)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    let ledger = storage_buffers[push.ledger_index];
    uint code = folded_index(id), place = push.book * push.num_codes + code;
    if (code >= push.num_codes) return;
    let record = load_record(ledger, code);
    store_f32(storage_buffers[push.cluster_size_index], place, record.size);
    store_u32x2(storage_buffers[push.ages_index], 2 * place, record.age);
    if (code != 0) return;
    store_u32x2(storage_buffers[push.steps_index], 2 * push.book, load_u32x2(ledger, STEPS));
    store_u32x2(storage_buffers[push.revivals_index], 2 * push.book, load_u32x2(ledger, REVIVALS));
    store_u32(storage_buffers[push.dropped_index], push.book, load_u32(ledger, DROPPED));
}
