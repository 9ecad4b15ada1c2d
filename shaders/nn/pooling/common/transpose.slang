// Turns [outer, rows, columns] into [outer, columns, rows], which changes a tensor's layout.
import attributes;
import elements;
import storage;

struct PushConstants {
    [buffer("f32|f16|bf16|i32", "")] [shape("count / rows / columns, rows, columns")] uint source_index;
    [buffer("f32|f16|bf16|i32", "")] [shape("count")] [overwrites] uint result_index;
    uint count;
    uint rows;
    uint columns;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

float transposed(uint element) {
    Elements source = { storage_buffers[push.source_index], source_format };
    if (element >= push.count) return 0;
    uint within = element % (push.rows * push.columns);
    return source.load(element - within + within % push.rows * push.columns + within / push.rows);
}

[kernel_name("pool_transpose")] [domain("nn")] [status("internal")] [grid("fold(ceil_div(count, 2))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint element = 2 * folded_index(id);
    Elements result = { storage_buffers[push.result_index], result_format };
    result.store_pair(element, float2(transposed(element), transposed(element + 1)), 0, push.count);
}
