// Gives each code its running count and its age after a Codebook's step, and counts the dead codes that restart.
import attributes;
import scratch;
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("num_codes")] uint cluster_size_index;
    [buffer("i64", "")] [shape("num_codes")] uint ages_index;
    [buffer("i32", "")] [shape("most")] uint picks_index;
    [buffer("u32", "")] [shape("3 + 2 * num_codes")] uint scratch_index;
    [buffer("f32", "")] [shape("num_codes")] [overwrites] uint new_cluster_size_index;
    [buffer("i64", "")] [shape("num_codes")] [overwrites] uint new_ages_index;
    uint most;
    uint num_codes;
    float decay;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_codebook_age")] [domain("ml")] [status("internal")]
[grid("fold(num_codes)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    let words = storage_buffers[push.scratch_index];
    uint code = folded_index(id);
    if (code >= push.num_codes) return;
    float size = load_blended_size(words, code);
    uint2 age = load_u32x2(storage_buffers[push.ages_index], 2 * code);
    if (load_u32(words, OUTCOME) != TAKEN) {
        size = load_f32(storage_buffers[push.cluster_size_index], code);
    } else if (picked_row(words, storage_buffers[push.picks_index], push.most, code) != NO_ROW) {
        if (!is_unborn(age)) words.InterlockedAdd(REVIVED * 4, 1);
        size = 1 - push.decay;
        age = 0;
    } else if (!is_unborn(age)) {
        age = added(age, 1);
    }
    store_f32(storage_buffers[push.new_cluster_size_index], code, size);
    store_u32x2(storage_buffers[push.new_ages_index], 2 * code, age);
}
