// Ends a Codebook's step. If it is taken, each waiting code restarts from the row of `offers` that `picks` has at its
// rank, and unborn codes follow code 0. If not, the new state becomes a copy of the old.
import attributes;
import ledger;
import "../common/quads";
import storage;

struct PushConstants {
    [buffer("f32", "rows * code_dim")] uint offers_index;
    [buffer("i32", "most")] uint picks_index;
    [buffer("f32", "num_codes * code_dim")] uint codes_index;
    [buffer("f32", "num_codes * code_dim")] uint embed_sum_index;
    [buffer("u32", "8 + 4 * num_codes")] uint ledger_index;
    [buffer("f32", "num_codes * code_dim")] uint new_codes_index;
    [buffer("f32", "num_codes * code_dim")] uint new_embed_sum_index;
    [buffer("u32", "8 + 4 * num_codes")] uint new_ledger_index;
    uint rows;
    uint most;
    uint num_codes;
    uint code_dim;
    float decay;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint NO_ROW = 0xffffffff;

float4 load(RWByteAddressBuffer matrix, uint row, uint quad) {
    return load_quad(matrix, row, quad, push.code_dim, push.code_dim % 4 == 0);
}

void store(RWByteAddressBuffer matrix, uint code, uint quad, float4 values) {
    store_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0, values);
}

uint row_for(uint code) {
    uint rank = load_rank(storage_buffers[push.new_ledger_index], code);
    if (rank >= push.most) return NO_ROW;
    return load_u32(storage_buffers[push.picks_index], rank);
}

void restore(uint code, uint quad, Record record) {
    store(storage_buffers[push.new_codes_index], code, quad, load(storage_buffers[push.codes_index], code, quad));
    float4 sum = load(storage_buffers[push.embed_sum_index], code, quad);
    store(storage_buffers[push.new_embed_sum_index], code, quad, sum);
    if (quad == 0) store_size_and_age(storage_buffers[push.new_ledger_index], code, record.size, record.age);
}

// A new code has the weight of one row, so that it moves freely to the rows that it wins.
void restart(uint code, uint quad, Record record, uint row) {
    let new_ledger = storage_buffers[push.new_ledger_index];
    float4 values = load(storage_buffers[push.offers_index], row, quad);
    store(storage_buffers[push.new_codes_index], code, quad, values);
    store(storage_buffers[push.new_embed_sum_index], code, quad, (1 - push.decay) * values);
    if (quad != 0) return;
    store_size_and_age(new_ledger, code, 1 - push.decay, uint2(0));
    if (record.is_unborn()) return;
    uint before;
    new_ledger.InterlockedAdd(REVIVALS * 4, 1, before);
    if (before == 0xffffffff) new_ledger.InterlockedAdd((REVIVALS + 1) * 4, 1);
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
    let new_ledger = storage_buffers[push.new_ledger_index];
    uint code = folded_index(id) / quads_in(push.code_dim), quad = folded_index(id) % quads_in(push.code_dim);
    if (code >= push.num_codes) return;
    uint outcome = load_u32(new_ledger, OUTCOME);
    if (folded_index(id) == 0) {
        if (outcome == TAKEN) store_u32x2(new_ledger, STEPS, incremented(load_u32x2(new_ledger, STEPS)));
        if (outcome == OVERFLOWED) store_u32(new_ledger, DROPPED, load_u32(new_ledger, DROPPED) + 1);
    }
    if (outcome == TAKEN && load_u32(new_ledger, WANTED) == 0) return;
    let record = load_record(storage_buffers[push.ledger_index], code);
    if (outcome != TAKEN) {
        restore(code, quad, record);
        return;
    }
    uint row = row_for(code);
    if (row != NO_ROW) restart(code, quad, record, row);
    else if (record.is_unborn() && code != 0) follow_first(code, quad);
}
