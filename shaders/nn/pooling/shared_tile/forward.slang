// Forward pooling of planes [outer, height, width] with large or adaptive windows.
//
// The input under a run of output rows is one range of memory, even across planes. A workgroup
// copies it to shared memory in aligned accesses, whatever the width, and reduces the windows there.
// Finding a window costs more than reducing it, so where a run is whole planes, the workgroup goes
// on to further runs with the same windows.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/reduction_group";
import "../common/window";
import storage;

// Four-element accesses per thread. The host keeps a run, from its aligned start, within them.
[SpecializationConstant] const uint loads = 4;
// Threads that share the rows of one window: a power of two.
[SpecializationConstant] const uint threads_per_output = 1;
// The widest and the narrowest window.
[SpecializationConstant] const uint max_columns = 8;
[SpecializationConstant] const uint min_columns = 1;

static const uint VECTOR = 4;

// It has a gap after every 32 elements, or windows would often start in the same bank.
groupshared int stage[group_size * loads * VECTOR * 33 / 32];

struct PushConstants {
    [buffer("f32|f16|bf16", "source_count")] uint source_index;
    [buffer("i32", "result_count")] uint indices_index;
    [buffer("f32|f16|bf16", "result_count")] uint result_index;
    uint source_count;
    uint result_count;
    uint rows_per_run;
    uint runs_per_group;
    float divisor_override;
    FastDivisor output_rows;
    FastDivisor output_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint staged(uint offset) { return offset + (offset >> 5); }
uint aligned(uint element) { return element & ~(VECTOR - 1); }

// The input rows, counted over all planes, under an output row that is counted the same way.
Span rows_under(uint output_row) {
    Span rows = push.y.taps(push.output_rows.split(output_row));
    return { output_row * push.y.inputs + rows.first, rows.count };
}

// A thread's share of a run, on its way from memory to the stage.
struct Prefetch {
    uint4 words[loads];

    static Prefetch fetch(Elements source, uint start, uint length, uint thread) {
        Prefetch prefetch;
        uint end = min(start + length, aligned(push.source_count));
        [unroll] for (uint load = 0; load < loads; load++) {
            uint access = start / VECTOR + thread + load * group_size;
            prefetch.words[load] = 0;
            if (access < (end + VECTOR - 1) / VECTOR)
                prefetch.words[load] = source.fetch(access * VECTOR, VECTOR);
        }
        return prefetch;
    }

    void unload(uint operation, Elements source, uint start, uint length, uint thread) {
        [unroll] for (uint load = 0; load < loads; load++) {
            float4 values = source.decode(words[load], 0, VECTOR);
            uint cell = staged(thread * VECTOR) + staged(load * group_size * VECTOR);
            [unroll] for (uint part = 0; part < VECTOR; part++)
                stage[cell + part] = Partial.of(operation, values[part], 0, true).bits;
        }
        // The tensor's last few elements are not a whole access.
        uint end = min(start + length, push.source_count), element = aligned(push.source_count) + thread;
        if (end <= aligned(push.source_count)) return;
        GroupMemoryBarrierWithGroupSync();
        if (element < end)
            stage[staged(element - aligned(start))] = Partial.of(operation, source.load(element), 0, true).bits;
    }
}

// A member's rows of the window that starts at `corner` in the stage. Positions count from there too.
Partial reduce_rows(uint operation, uint corner, uint rows, uint columns, uint member) {
    Partial partial = Partial.empty(operation);
    uint end = corner + rows * push.x.inputs;
    [loop] for (uint row = corner + member * push.x.inputs; row < end; row += threads_per_output * push.x.inputs) {
        Partial line = { stage[staged(row)], int(row) };
        [unroll] for (uint column = 1; column < max_columns; column++)
            if (column < min_columns || column < columns)
                line.append(operation, { stage[staged(row + column)], int(row + column) });
        partial.append(operation, line);
    }
    return partial;
}

void pool(uint operation, uint3 group, uint thread) {
    Elements source = { storage_buffers[push.source_index], source_format };
    Elements result = { storage_buffers[push.result_index], result_format };
    uint width = push.x.inputs, plane_size = push.y.inputs * width;
    uint results_per_run = push.rows_per_run * push.x.outputs;
    uint first_row = folded_group(group, group_size) * push.runs_per_group * push.rows_per_run;
    uint first_result = first_row * push.x.outputs;
    if (first_result >= push.result_count) return;
    Span last = rows_under(first_row + push.rows_per_run - 1);
    uint start = rows_under(first_row).first * width, length = (last.first + last.count) * width - start;
    Prefetch prefetch = Prefetch.fetch(source, start, length, thread);

    uint slots = group_size / threads_per_output, slot = thread % slots, member = thread / slots, output_row = slot;
    uint output_column = push.output_columns.split(output_row), plane = first_row + output_row;
    Span rows = rows_under(plane), columns = push.x.taps(output_column);
    float counted = push.y.counted(push.output_rows.split(plane)) * push.x.counted(output_column);
    float weight = average_weight(push.divisor_override, counted);
    uint corner = rows.first * width + columns.first - start, plane_start = plane * plane_size - start;
    uint end_result = min(first_result + push.runs_per_group * results_per_run, push.result_count);

    for (; first_result < end_result; first_result += results_per_run, start += length) {
        prefetch.unload(operation, source, start, length, thread);
        GroupMemoryBarrierWithGroupSync();
        if (first_result + results_per_run < end_result)
            prefetch = Prefetch.fetch(source, start + length, length, thread);
        uint count = min(results_per_run, end_result - first_result);
        uint own_rows = slot < count ? rows.count : 0;
        Partial partial = reduce_rows(operation, start - aligned(start) + corner, own_rows, columns.count, member);
        partial = merge_reduction_group(operation, partial, thread, member, threads_per_output, slots);

        bool holds = member == 0 && slot < count;
        float value = operation == SUM ? partial.value(SUM) * weight : partial.value(operation);
        if (operation == MAX && holds && asuint(value) == 0)
            value = first_zero(source, start + corner, uint2(rows.count, columns.count), uint2(width, 1));
        if (operation == ARGMAX && holds) {
            uint element = aligned(start) + partial.position;
            value = source.load(element);
            store_i32(storage_buffers[push.indices_index], first_result + slot, element - start - plane_start);
        }
        store_results(result, first_result, count, thread, holds, slot, value);
        // Otherwise a barrier above already parts this run's reads of the stage from the next one's writes.
        if (threads_per_output == 1 && result_format == WORD) GroupMemoryBarrierWithGroupSync();
    }
}

#define SHARED_TILE(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_shared_tile")] \
    [grid("fold(ceil_div(result_count, x_outputs * rows_per_run * runs_per_group) * group_size)")] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SHARED_TILE("avg_pool_shared_tile")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

SHARED_TILE("max_pool_shared_tile")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, group, thread); }

SHARED_TILE("argmax_pool_shared_tile")
void maximum_with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, group, thread); }
