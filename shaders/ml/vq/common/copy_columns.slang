// Copies `columns` neighbouring columns from one matrix of 32-bit elements into another.
import attributes;
import storage;

struct PushConstants {
    [buffer("f32|i32", "rows * max(source_width, source_first + columns)")] [shape("rows, source_width")]
    uint source_index;
    [buffer("f32|i32", "rows * max(result_width, result_first + columns)")] [shape("rows, result_width")]
    uint result_index;
    uint rows;
    uint columns;
    uint source_width;
    uint source_first;
    uint result_width;
    uint result_first;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_copy_columns")] [domain("ml")] [status("internal")]
[grid("fold(rows * columns)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id);
    if (element >= push.rows * push.columns) return;
    uint row = element / push.columns, column = element % push.columns;
    uint bits = load_u32(storage_buffers[push.source_index], row * push.source_width + push.source_first + column);
    store_u32(storage_buffers[push.result_index], row * push.result_width + push.result_first + column, bits);
}
