// A codebook's whole moving-average update in one dispatch, with a workgroup for each code.
//
// `latent` is [rows, code_dim], the sums and codebooks are [num_codes, code_dim], and no input is
// written. Every workgroup reads every index, so this suits small batches: at most 32,768 rows, which
// also keeps a thread within the 65,535 loop iterations that older lavapipe allows.
import attributes;
import ema;
import "../common/quads";
import storage;
import "../statistics/tally";
import "../common/group_size";

struct PushConstants {
    [buffer("f32", "rows * code_dim")] uint latent_index;
    [buffer("i32", "rows")] uint indices_index;
    [buffer("f32", "num_codes * code_dim")] uint embed_sum_input_index;
    [buffer("f32", "num_codes")] uint cluster_size_input_index;
    [buffer("f32", "num_codes * code_dim")] uint codebook_input_index;
    [buffer("f32", "num_codes * code_dim")] [overwrites] uint embed_sum_output_index;
    [buffer("f32", "num_codes")] [overwrites] uint cluster_size_output_index;
    [buffer("f32", "num_codes * code_dim")] [overwrites] uint codebook_output_index;
    [bounds("1", "32768")] uint rows;
    [bounds("1", "4096")] uint code_dim;
    uint num_codes;
    [bounds("0", "1")] float decay;
    float epsilon;
    float dead_threshold;
    uint seed;
    uint normalize;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint MAX_ROWS = 32768, MAX_CODE_DIM = 4096;
static const uint QUADS_PER_THREAD = MAX_CODE_DIM / 4 / GROUP_SIZE;

groupshared uint members[MAX_ROWS / 32];  // a bit for each row that has this code
groupshared uint member_count;

void find_members(uint code, uint thread) {
    for (uint word = thread; word * 32 < push.rows; word += GROUP_SIZE) members[word] = 0;
    if (thread == 0) member_count = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint row = thread; row < push.rows; row += GROUP_SIZE) {
        if (load_u32(storage_buffers[push.indices_index], row) != code) continue;
        InterlockedOr(members[row / 32], 1u << row % 32);
        InterlockedAdd(member_count, 1);
    }
    GroupMemoryBarrierWithGroupSync();
}

// The sums wait in `embed_sum_output`, where the thread that wrote them reads them back.
void sum_members(uint code, uint thread) {
    uint quads = quads_in(push.code_dim);
    if (thread >= quads) return;
    let latent = storage_buffers[push.latent_index];
    let sums = storage_buffers[push.embed_sum_output_index];
    bool aligned = push.code_dim % 4 == 0;
    Tally tallies[QUADS_PER_THREAD] = { Tally(), Tally(), Tally(), Tally() };
    for (uint word = 0; word * 32 < push.rows; word++) {
        for (uint bits = members[word]; bits != 0; bits &= bits - 1) {
            uint row = word * 32 + firstbitlow(bits);
            [ForceUnroll] for (uint turn = 0; turn < QUADS_PER_THREAD; turn++) {
                uint quad = turn * GROUP_SIZE + thread;
                if (quad < quads) tallies[turn].add(load_quad(latent, row, quad, push.code_dim, aligned), 0);
            }
        }
    }
    [ForceUnroll] for (uint turn = 0; turn < QUADS_PER_THREAD; turn++) {
        uint quad = turn * GROUP_SIZE + thread;
        if (quad < quads) store_quad(sums, code, quad, push.code_dim, aligned, tallies[turn].sum());
    }
}

[kernel_name("vq_ema_update")] [domain("ml")] [variant("functional_state")] [dtype("f32")] [status("stable")]
[grid("fold(num_codes * 256)")] [work("num_codes * rows")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint code = folded_group(group, GROUP_SIZE);
    if (code >= push.num_codes) return;
    find_members(code, thread);
    sum_members(code, thread);
    EmaUpdate update = {
        storage_buffers[push.latent_index], storage_buffers[push.embed_sum_output_index],
        storage_buffers[push.embed_sum_input_index], storage_buffers[push.cluster_size_input_index],
        storage_buffers[push.embed_sum_output_index], storage_buffers[push.cluster_size_output_index],
        storage_buffers[push.codebook_output_index],
        push.code_dim, push.num_codes, push.decay, push.epsilon, push.dead_threshold, push.normalize != 0,
    };
    update.apply(code, member_count, revival_row(code, push.seed, push.rows), thread, GROUP_SIZE);
}
