// Forward pooling of planes [outer, height, width] with large or adaptive windows.
//
// The input under a run of output rows is one range of memory, even across planes. A workgroup
// copies it to shared memory in aligned accesses, whatever the width, and reduces the windows there.
// Finding a window costs more than reducing it, so where a run is whole planes, the workgroup goes
// on to further runs with the same windows.
import attributes;
import "../common/elements";
import "../common/prefetch";
import "../common/reduction";
import "../common/reduction_group";
import "../common/window";
import storage;
#include "../common/grid.slangh"

// Threads that share the rows of one window: a power of two.
[SpecializationConstant] const uint threads_per_output = 1;
// The widest and the narrowest window.
[SpecializationConstant] const uint max_columns = 8;
[SpecializationConstant] const uint min_columns = 1;
// Whether the stage has a gap after every 32 words, for windows that would often start in the same bank.
[SpecializationConstant] const bool skewed = false;

// A row is read up to the widest window's end.
static const uint WORDS = group_size * loads * 4, MARGIN = 16;
groupshared uint stage[(WORDS + MARGIN) * (skewed ? 33 : 32) / 32 + 1];

struct PushConstants {
    [buffer("f32|f16|bf16", "")] [shape("source_count")] uint source_index;
    [buffer("i32", "")] [shape("result_count")] [overwrites] uint indices_index;
    [buffer("f32|f16|bf16", "")] [shape("result_count")] [overwrites] uint result_index;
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

uint staged(uint word) { return skewed ? word + (word >> 5) : word; }

// Whether 16-bit elements stay in pairs. Otherwise a word of the stage has the `bits` of one tap.
bool is_paired(uint operation) { return source_format != WORD && operation != ARGMAX; }

// The input rows, counted over all planes, under an output row that is counted the same way.
Span rows_under(uint output_row) {
    Span rows = push.y.taps(push.output_rows.split(output_row));
    return { output_row * push.y.inputs + rows.first, rows.count };
}

void fill_stage(uint operation, Elements source, Prefetch prefetch, uint thread) {
    [unroll] for (uint load = 0; load < loads; load++) {
        uint4 words = prefetch.words[load];
        if (!is_paired(operation)) words = tap_bits(operation, source, words, 0, 4);
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            uint word = is_paired(operation) && operation == MAX ? flip_pair(words[part]) : words[part];
            stage[staged(thread * 4) + staged(load * group_size * 4) + part] = word;
        }
    }
    if (thread < MARGIN) stage[staged(WORDS + thread)] = 0;
    GroupMemoryBarrierWithGroupSync();
}

// The `bits` of two taps, from an even `column` of the row that starts at the element `row` of the stage.
int2 read_taps(uint operation, uint row, uint column) {
    if (!is_paired(operation)) return int2(stage[staged(row + column)], stage[staged(row + column + 1)]);
    uint word = (row >> 1) + column / 2;
    uint pair = shifted_pair(stage[staged(word)], column + 1 < max_columns ? stage[staged(word + 1)] : 0, row);
    if (operation == MAX) return keys_of_pair(pair);
    return asint(Elements(storage_buffers[push.source_index], source_format).decode(pair, 0, 2).xy);
}

// A member's rows of the window that starts at `corner` in the stage. Positions count from there too.
Partial reduce_rows(uint operation, uint corner, uint rows, uint columns, uint member) {
    Partial partial = Partial.empty(operation);
    uint end = corner + rows * push.x.inputs;
    [loop] for (uint row = corner + member * push.x.inputs; row < end; row += threads_per_output * push.x.inputs) {
        Partial line = { read_taps(operation, row, 0).x, int(row) };
        [unroll] for (uint column = 1; column < max_columns; column++) {
            Partial tap = { read_taps(operation, row, column & ~1)[column & 1], int(row + column) };
            if (column < min_columns || column < columns) line.append(operation, tap);
        }
        partial.append(operation, line);
    }
    return partial;
}

void pool(uint operation, uint3 group, uint thread) {
    Elements source = { storage_buffers[push.source_index], source_format, operation != SUM };
    Elements result = { storage_buffers[push.result_index], result_format, operation != SUM };
    uint access = is_paired(operation) ? 8 : 4;
    uint width = push.x.inputs, plane_size = push.y.inputs * width;
    uint results_per_run = push.rows_per_run * push.x.outputs;
    uint first_row = group_number(group) * push.runs_per_group * push.rows_per_run;
    uint first_result = first_row * push.x.outputs;
    if (first_result >= push.result_count) return;
    Span last = rows_under(first_row + push.rows_per_run - 1);
    uint start = rows_under(first_row).first * width, length = (last.first + last.count) * width - start;
    Prefetch prefetch = Prefetch.fetch(source, access, start, start + length, push.source_count, thread, group_size);

    uint slots = group_size / threads_per_output, slot = thread % slots, member = thread / slots, output_row = slot;
    uint output_column = push.output_columns.split(output_row), plane = first_row + output_row;
    Span rows = rows_under(plane), columns = push.x.taps(output_column);
    float counted = push.y.counted(push.output_rows.split(plane)) * push.x.counted(output_column);
    float weight = average_weight(push.divisor_override, counted);
    uint corner = rows.first * width + columns.first - start, plane_start = plane * plane_size - start;
    uint end_result = min(first_result + push.runs_per_group * results_per_run, push.result_count);

    for (; first_result < end_result; first_result += results_per_run, start += length) {
        fill_stage(operation, source, prefetch, thread);
        uint next = start + length;
        if (first_result + results_per_run < end_result)
            prefetch = Prefetch.fetch(source, access, next, next + length, push.source_count, thread, group_size);
        uint count = min(results_per_run, end_result - first_result);
        uint own_rows = slot < count ? rows.count : 0;
        Partial partial = reduce_rows(operation, start % access + corner, own_rows, columns.count, member);
        partial = merge_reduction_group(operation, partial, thread, member, threads_per_output, slots);

        bool holds = member == 0 && slot < count;
        float value = operation == SUM ? partial.value(SUM) * weight : partial.value(operation);
        Box window = { start, 1, corner, uint3(columns.count, rows.count, 1), uint2(width, 0) };
        if (operation == MAX && holds && is_unsettled(MAX, value)) window.settle(source, value);
        if (operation == ARGMAX && holds) {
            uint element = start - start % access + partial.position;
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
    [grid(GROUPS("ceil_div(result_count, x_outputs * rows_per_run * runs_per_group)"))] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SHARED_TILE("avg_pool_shared_tile")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

SHARED_TILE("max_pool_shared_tile")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, group, thread); }

SHARED_TILE("argmax_pool_shared_tile")
void maximum_with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, group, thread); }
