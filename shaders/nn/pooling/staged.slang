// Forward pooling of planes [outer, height, width] with large or adaptive windows.
//
// The input under a run of output rows is one range of memory, even across planes. A workgroup
// copies it to shared memory in aligned accesses, whatever the width, and reduces the windows there.
import attributes;
import common.elements;
import common.reduction;
import common.team;
import common.window;
import storage;

// Four-element loads per thread. The host keeps a workgroup's range, from its aligned start, within them.
[SpecializationConstant] const uint loads = 4;
// Threads that share the rows of one window: a power of two.
[SpecializationConstant] const uint members = 1;
// Columns that one step of the inner loop covers.
[SpecializationConstant] const uint columns = 8;
// 1 leaves a gap after every 32 elements, for windows that would otherwise start in the same bank.
[SpecializationConstant] const uint skew = 0;

groupshared int stage[group_size * loads * 4 + skew * group_size * loads / 8 + columns * 2];

struct PushConstants {
    [buffer("f32|f16|bf16", "source_count")] uint source_index;
    [buffer("i32", "result_count")] uint indices_index;
    [buffer("f32|f16|bf16", "result_count")] uint result_index;
    uint source_count;
    uint result_count;
    uint groups;
    uint rows_per_group;
    float divisor_override;
    FastDivisor output_rows;
    FastDivisor output_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint staged(uint offset) { return offset + skew * (offset >> 5); }

// The input rows, counted over all planes, under an output row that is counted the same way.
Span rows_under(uint output_row) {
    Span rows = push.y.taps(push.output_rows.split(output_row));
    return { output_row * push.y.inputs + rows.first, rows.count };
}

void fill_stage(uint operation, Elements source, uint origin, uint end, uint thread) {
    uint4 words[loads];
    uint whole_end = min(end, push.source_count & ~3);
    [unroll] for (uint load = 0; load < loads; load++) {
        uint element = origin + (load * group_size + thread) * 4;
        words[load] = 0;
        if (element < whole_end) words[load] = source.fetch(element, 4);
    }
    [unroll] for (uint load = 0; load < loads; load++) {
        uint offset = (load * group_size + thread) * 4;
        float4 values = source.decode(words[load], 0, 4);
        [ForceUnroll] for (uint part = 0; part < 4; part++)
            if (origin + offset < whole_end) stage[staged(offset) + part] = Partial.of(operation, values[part], 0, true).bits;
    }
    // The tensor's last few elements are not a whole access.
    uint element = (push.source_count & ~3) + thread;
    if (element >= origin && element < end) stage[staged(element - origin)] = Partial.of(operation, source.load(element), 0, true).bits;
}

// The first zero of a window, with its sign.
float first_zero(Elements source, Span rows, Span across) {
    for (uint row = rows.first; row < rows.first + rows.count; row++)
        for (uint column = across.first; column < across.first + across.count; column++) {
            float value = source.load(row * push.x.inputs + column);
            if (asuint(value) << 1 == 0) return value;
        }
    return 0;
}

void pool(uint operation, uint3 group_id, uint thread) {
    uint group = folded_group(group_id, group_size), width = push.x.inputs;
    if (group >= push.groups) return;
    Elements source = { storage_buffers[push.source_index], source_format };
    uint first_row = group * push.rows_per_group, start = first_row * push.x.outputs;
    uint count = min(push.rows_per_group * push.x.outputs, push.result_count - start);
    Span last = rows_under(first_row + push.output_columns.divide(count) - 1);
    uint origin = rows_under(first_row).first * width & ~3;
    fill_stage(operation, source, origin, (last.first + last.count) * width, thread);
    GroupMemoryBarrierWithGroupSync();

    uint slots = group_size / members, slot = thread % slots, member = thread / slots, output_row = slot;
    uint output_column = push.output_columns.split(output_row);
    output_row += first_row;
    Span rows = rows_under(output_row), across = push.x.taps(output_column);
    Partial partial = Partial.empty(operation);
    for (uint row = member; row < rows.count && slot < count; row += members) {
        Partial line = Partial.empty(operation);
        uint element = (rows.first + row) * width + across.first;
        for (uint step = 0; step < across.count; step += columns)
            [unroll] for (uint column = 0; column < columns; column++) {
                // The stage has room for this to read past a window's end.
                Partial tap = { stage[staged(element - origin + step + column)], int(element + step + column) };
                if (step + column < across.count) line.append(operation, tap);
            }
        partial.append(operation, line);
    }
    partial = merge_team(operation, partial, thread, member, members, slots);

    bool holds = member == 0 && slot < count;
    uint plane = output_row, row_in_plane = push.output_rows.split(plane);
    float value = partial.value(operation);
    if (operation == SUM) value *= average_weight(push.divisor_override, push.y.counted(row_in_plane) * push.x.counted(output_column));
    if (operation == MAX && holds && asuint(value) == 0) value = first_zero(source, rows, across);
    if (operation == ARGMAX && holds) {
        value = source.load(partial.position);
        store_i32(storage_buffers[push.indices_index], start + slot, partial.position - plane * push.y.inputs * width);
    }
    store_results({ storage_buffers[push.result_index], result_format }, start, count, thread, holds, slot, value);
}

#define STAGED(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_staged")] \
    [grid("fold(groups * group_size)")] [shader("compute")] [numthreads(group_size, 1, 1)]

STAGED("avg_pool_staged")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

STAGED("max_pool_staged")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, group, thread); }

STAGED("argmax_pool_staged")
void maximum_with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, group, thread); }
