// result = base + factor * term, for merging statistics and for residuals.
import attributes;
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("count")] uint base_index;
    [buffer("f32", "")] [shape("count")] uint term_index;
    [buffer("f32", "")] [shape("count")] [overwrites] uint result_index;
    uint count;
    float factor;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_add_scaled")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id);
    if (element >= push.count) return;
    float base = load_f32(storage_buffers[push.base_index], element);
    float term = load_f32(storage_buffers[push.term_index], element);
    store_f32(storage_buffers[push.result_index], element, base + push.factor * term);
}
