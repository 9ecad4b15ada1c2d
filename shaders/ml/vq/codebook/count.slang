// Adds a Codebook's step to its counters. `dropped` counts the steps that overflowed.
import attributes;
import scratch;
import storage;

struct PushConstants {
    [buffer("u32", "3")] uint scratch_index;
    [buffer("i64", "1")] uint steps_index;
    [buffer("i64", "1")] uint revivals_index;
    [buffer("i32", "1")] uint dropped_index;
    [buffer("i64", "")] [shape("1")] [overwrites] uint new_steps_index;
    [buffer("i64", "")] [shape("1")] [overwrites] uint new_revivals_index;
    [buffer("i32", "")] [shape("1")] [overwrites] uint new_dropped_index;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_codebook_count")] [domain("ml")] [status("internal")]
[grid("1")]
[shader("compute")] [numthreads(1, 1, 1)]
void main() {
    let words = storage_buffers[push.scratch_index];
    uint outcome = load_u32(words, OUTCOME), dropped = load_u32(storage_buffers[push.dropped_index], 0);
    uint2 steps = load_steps(storage_buffers[push.steps_index]);
    uint2 revivals = load_u32x2(storage_buffers[push.revivals_index], 0);
    store_u32x2(storage_buffers[push.new_steps_index], 0, added(steps, uint(outcome == TAKEN)));
    store_u32x2(storage_buffers[push.new_revivals_index], 0, added(revivals, load_u32(words, REVIVED)));
    store_u32(storage_buffers[push.new_dropped_index], 0, dropped + uint(outcome == OVERFLOWED));
}
