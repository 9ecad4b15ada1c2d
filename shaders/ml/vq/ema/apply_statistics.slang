// The moving-average step of every code, from the count and sum of its rows.
// Dead codes restart from `latent` [rows, code_dim]; with no rows, none does.
import attributes;
import ema;
import storage;
import "../common/group_size";

struct PushConstants {
    [buffer("f32", "(picked ? num_codes : rows) * code_dim")] uint latent_index;
    [buffer("f32", "")] [shape("num_codes")] uint counts_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint sums_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint embed_sum_input_index;
    [buffer("f32", "")] [shape("num_codes")] uint cluster_size_input_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] [overwrites] uint embed_sum_output_index;
    [buffer("f32", "")] [shape("num_codes")] [overwrites] uint cluster_size_output_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] [overwrites] uint codebook_output_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    [bounds("1", "256")] uint lanes;  // threads to a code, a power of two
    float decay;
    float epsilon;
    float dead_threshold;
    uint seed;
    uint normalize;
    uint picked;  // whether `latent` holds just the row for each code
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_apply_statistics")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(num_codes * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    uint code = folded_index(id) / push.lanes;
    float count = 0;
    if (code < push.num_codes) count = load_f32(storage_buffers[push.counts_index], code);
    EmaUpdate update = {
        storage_buffers[push.latent_index], storage_buffers[push.sums_index],
        storage_buffers[push.embed_sum_input_index], storage_buffers[push.cluster_size_input_index],
        storage_buffers[push.embed_sum_output_index], storage_buffers[push.cluster_size_output_index],
        storage_buffers[push.codebook_output_index],
        push.code_dim, push.num_codes, push.decay, push.epsilon, push.dead_threshold, push.normalize != 0,
    };
    uint spare_row = NO_ROW;
    if (push.rows > 0) spare_row = push.picked != 0 ? code : revival_row(code, push.seed, push.rows);
    update.apply(code, count, spare_row, thread, push.lanes);
}
