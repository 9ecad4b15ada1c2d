// Converts 16-bit floats to f32, the type that training works in.
import attributes;
import storage;

struct PushConstants {
    [buffer("dtype", "")] [shape("count")] uint source_index;
    [buffer("f32", "")] [shape("count")] [overwrites] uint result_index;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

void widen<Format : IFloatFormat>(uint element) {
    if (element >= push.count) return;
    store_f32(storage_buffers[push.result_index], element, Format.load(storage_buffers[push.source_index], element));
}

[kernel_name("vq_widen")] [domain("ml")] [dtype("f16")] [status("internal")]
[grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void widen_f16(uint3 id : SV_DispatchThreadID) { widen<F16>(folded_index(id)); }

[kernel_name("vq_widen")] [domain("ml")] [dtype("bf16")] [status("internal")]
[grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void widen_bf16(uint3 id : SV_DispatchThreadID) { widen<BF16>(folded_index(id)); }
