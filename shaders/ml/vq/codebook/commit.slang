// Settles the codes and sums of a Codebook's step. If it is taken, each waiting code restarts from the row of `offers`
// that `picks` has at its rank, and unborn codes follow code 0. If not, the new ones become copies of the old.
import attributes;
import scratch;
import "../common/quads";
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint offers_index;
    [buffer("i32", "")] [shape("most")] uint picks_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint codes_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint embed_sum_index;
    [buffer("i64", "")] [shape("num_codes")] uint ages_index;
    [buffer("u32", "")] [shape("3 + 2 * num_codes")] uint scratch_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint new_codes_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint new_embed_sum_index;
    uint rows;
    uint most;
    uint num_codes;
    uint code_dim;
    float decay;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

float4 load(RWByteAddressBuffer matrix, uint row, uint quad) {
    return load_quad(matrix, row, quad, push.code_dim, push.code_dim % 4 == 0);
}

void store(RWByteAddressBuffer matrix, uint code, uint quad, float4 values) {
    store_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0, values);
}

uint row_for(uint code) {
    return picked_row(storage_buffers[push.scratch_index], storage_buffers[push.picks_index], push.most, code);
}

void restore(uint code, uint quad) {
    store(storage_buffers[push.new_codes_index], code, quad, load(storage_buffers[push.codes_index], code, quad));
    float4 sum = load(storage_buffers[push.embed_sum_index], code, quad);
    store(storage_buffers[push.new_embed_sum_index], code, quad, sum);
}

// A new code has the weight of one row, so that it moves freely to the rows that it wins.
void restart(uint code, uint quad, uint row) {
    float4 values = load(storage_buffers[push.offers_index], row, quad);
    store(storage_buffers[push.new_codes_index], code, quad, values);
    store(storage_buffers[push.new_embed_sum_index], code, quad, (1 - push.decay) * values);
}

void follow_first(uint code, uint quad) {
    let new_codes = storage_buffers[push.new_codes_index];
    uint row = row_for(0);
    if (row == NO_ROW) store(new_codes, code, quad, load(new_codes, 0, quad));
    else store(new_codes, code, quad, load(storage_buffers[push.offers_index], row, quad));
}

[kernel_name("vq_codebook_commit")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(num_codes * ceil_div(code_dim, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    let words = storage_buffers[push.scratch_index];
    uint code = folded_index(id) / quads_in(push.code_dim), quad = folded_index(id) % quads_in(push.code_dim);
    if (code >= push.num_codes) return;
    if (load_u32(words, OUTCOME) != TAKEN) {
        restore(code, quad);
        return;
    }
    if (load_u32(words, WANTED) == 0) return;
    uint row = row_for(code);
    if (row != NO_ROW) restart(code, quad, row);
    else if (code != 0 && is_unborn(load_u32x2(storage_buffers[push.ages_index], 2 * code))) follow_first(code, quad);
}
