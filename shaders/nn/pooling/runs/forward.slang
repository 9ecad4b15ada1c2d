// Forward pooling of rows [outer, width] with long windows, each of which is one run of memory.
//
// Several threads share a window, and read the aligned 16-byte vectors that it touches. A maximum is first
// narrowed down to its vector, so that only one vector of each window is searched tap by tap.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/reduction_group";
import "../common/window";
import storage;

[SpecializationConstant] const uint threads_per_output = 4;  // a power of two
// Loads that a thread has in flight.
[SpecializationConstant] const uint batch = 4;

static const uint LANES = 4 + 4 * uint(source_format != WORD), SLOTS = group_size / threads_per_output;
// An odd pitch keeps the windows in different banks.
static const uint PITCH = threads_per_output | 1;
groupshared Partial shares[SLOTS * PITCH];

struct PushConstants {
    [buffer("f32|f16|bf16", "")] [shape("source_count")] uint source_index;
    [buffer("i32", "")] [shape("result_count")] [overwrites] uint indices_index;
    [buffer("f32|f16|bf16", "")] [shape("result_count")] [overwrites] uint result_index;
    uint source_count;
    uint result_count;
    float divisor_override;
    DenseAxis x;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

Elements source(uint operation) { return { storage_buffers[push.source_index], source_format, operation != SUM }; }

// A window's taps, as elements of the source.
Span taps_of(uint output) {
    Span taps = push.x.get().taps(push.x.outputs.split(output));
    return { output * push.x.inputs + taps.first, taps.count };
}

// The tensor's last few elements are not a whole vector.
uint whole_vectors_end() { return push.source_count / LANES * LANES; }

// The taps of the vector at `element`, which is also the position that a maximum gets.
Partial reduce_vector(uint operation, uint4 words, uint element, Span taps) {
    Elements elements = source(operation);
    uint inside = operation == SUM ? SUM : MAX, outside = operation == SUM ? 0 : elements.lowest();
    [branch] if (element < taps.first || element + LANES > taps.end()) {
        [ForceUnroll] for (uint word = 0; word < 4; word++) {
            uint offset = element - taps.first + word * LANES / 4;
            words[word] = LANES == 4 ? select(offset < taps.count, words[word], outside)
                                     : mask_pair(words[word], outside, true, offset, taps.count);
        }
    }
    int4 low = tap_bits(inside, elements, words, 0, 4), high = tap_bits(inside, elements, words.zwzw, 0, 4);
    Partial partial = { low.x, 0 };
    [ForceUnroll] for (uint lane = 1; lane < 8; lane++)
        if (lane < LANES) partial.append(inside, { lane < 4 ? low[lane % 4] : high[lane % 4], 0 });
    return Partial.of(operation, partial.value(inside), element, true);
}

Partial reduce_share(uint operation, Span taps, uint member) {
    Partial partial = Partial.empty(operation);
    uint step = threads_per_output * LANES, end = min(taps.end(), whole_vectors_end());
    [loop] for (uint element = (taps.first / LANES + member) * LANES; element < end; element += batch * step) {
        uint4 words[batch];
        [unroll] for (uint load = 0; load < batch; load++) {
            words[load] = 0;
            if (element + load * step < end) words[load] = source(operation).fetch(element + load * step, LANES);
        }
        [unroll] for (uint load = 0; load < batch; load++)
            if (element + load * step < end)
                partial.append(operation, reduce_vector(operation, words[load], element + load * step, taps));
    }
    return partial;
}

float finish(uint operation, bool has_indices, uint output, uint slot) {
    Span taps = taps_of(output);
    Partial whole = shares[slot * PITCH];
    for (uint member = 1; member < threads_per_output; member++) whole.merge(operation, shares[slot * PITCH + member]);
    [loop] for (uint element = max(taps.first, whole_vectors_end()); element < taps.end(); element++)
        whole.append(operation, Partial.of(operation, source(operation).load(element), whole_vectors_end(), true));
    uint row = output, column = push.x.outputs.split(row);
    if (operation == SUM) return whole.value(SUM) * average_weight(push.divisor_override, push.x.get().counted(column));
    if (!has_indices && !whole.is_ambiguous()) return whole.value(ARGMAX);

    Partial best = Partial.empty(ARGMAX);
    [unroll] for (uint lane = 0; lane < LANES; lane++) {
        uint element = clamp(whole.position + lane, taps.first, taps.end() - 1);
        best.append(ARGMAX, Partial.of(ARGMAX, source(ARGMAX).load(element), element, true));
    }
    if (has_indices) store_i32(storage_buffers[push.indices_index], output, best.position - row * push.x.inputs);
    return best.is_ambiguous() ? source(ARGMAX).load(best.position) : best.value(ARGMAX);
}

void pool(uint operation, bool has_indices, uint3 group, uint thread) {
    uint start = folded_group(group, group_size) * SLOTS, end = min(start + SLOTS, push.result_count);
    if (start >= end) return;
    uint slot = thread / threads_per_output, member = thread % threads_per_output;
    if (start + slot < end) shares[slot * PITCH + member] = reduce_share(operation, taps_of(start + slot), member);
    GroupMemoryBarrierWithGroupSync();
    float value = 0;
    if (start + thread < end) value = finish(operation, has_indices, start + thread, thread);
    Elements result = { storage_buffers[push.result_index], result_format, operation != SUM };
    store_results(result, start, end - start, thread, start + thread < end, thread, value);
}

#define RUNS(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_runs")] \
    [grid("fold(result_count * threads_per_output)")] [shader("compute")] [numthreads(group_size, 1, 1)]

RUNS("avg_pool_runs")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, false, group, thread); }

RUNS("max_pool_runs")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, false, group, thread); }

RUNS("argmax_pool_runs")
void with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, true, group, thread); }
