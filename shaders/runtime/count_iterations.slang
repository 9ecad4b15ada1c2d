// Runs one long loop and reports how far it got, which exposes drivers that cut loops short.
// result[0] is the number of iterations, and result[1] a hash that keeps the loop from being folded.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "2")] uint result_index;
    uint iterations;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("count_iterations")] [domain("runtime")] [dtype("u32")] [status("internal")]
[grid("1")]
[shader("compute")] [numthreads(1, 1, 1)]
void main() {
    uint done = 0, hash = 1;
    for (; done < push.iterations; done++) hash = hash * 1664525 + done;
    store_u32(storage_buffers[push.result_index], 0, done);
    store_u32(storage_buffers[push.result_index], 1, hash);
}
