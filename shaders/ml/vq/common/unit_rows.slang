// Scales each row of an f32 matrix [rows, code_dim] to length 1. A row of zeros stays so, and one with NaN or inf
// becomes NaN.
import attributes;
import direction;
import quads;
import storage;
import group_size;

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint source_index;
    [buffer("f32", "")] [shape("rows, code_dim")] [overwrites] uint result_index;
    uint rows;
    uint code_dim;
    [bounds("1", "256")] uint lanes;  // threads to a row, a power of two
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_unit_rows")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    let source = storage_buffers[push.source_index];
    uint row = folded_index(id) / push.lanes;
    uint quads = row < push.rows ? quads_in(push.code_dim) : 0;
    let direction = direction_of(source, row, quads, push.code_dim, thread, push.lanes);
    for (uint quad = thread % push.lanes; quad < quads; quad += push.lanes) {
        float4 unit = direction.unit(load_quad(source, row, quad, push.code_dim, push.code_dim % 4 == 0));
        store_quad(storage_buffers[push.result_index], row, quad, push.code_dim, push.code_dim % 4 == 0, unit);
    }
}
