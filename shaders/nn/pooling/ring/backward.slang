// The backward of max pooling over [outer, height, width, inner], for large windows that overlap.
//
// A thread owns a strip of input columns in one channel or two, and walks down the rows of windows that reach it. Each
// window adds its gradient to the input that its index names, in a ring of rows in shared memory that no other thread
// touches. So a window costs the same whatever its height, and no thread waits for another.
import attributes;
import "../common/elements";
import "../common/window";
import storage;
#include "../common/grid.slangh"

[SpecializationConstant] const uint group_size = 64;
[SpecializationConstant] const uint lanes = 1;  // channels
[SpecializationConstant] const uint columns = 4;
[SpecializationConstant] const uint ring_rows = 1;  // the tallest window
// The most windows of one output row that reach a strip.
[SpecializationConstant] const uint candidates = 1;

groupshared float ring[ring_rows * columns * lanes * group_size];

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "outer * y_outputs * x_outputs * inner")] RWByteAddressBuffer source;
[buffer("i32", "outer * y_outputs * x_outputs * inner")] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "outer * y_inputs * x_inputs * inner")] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint inner;
    uint band_rows;
    uint threads;
    // A thread's number, from its innermost digit.
    FastDivisor lane_groups;
    FastDivisor strips;
    FastDivisor bands;
    FastDivisor input_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

// The windows of one output row that reach a strip.
struct Windows {
    uint4 words[candidates];
    uint4 winners[candidates];
}

struct Strip {
    uint thread;
    uint image;
    uint channel;
    uint left;
    Span across;  // its windows in an output row
    uint top;  // the first row that is still to be stored
    uint top_slot;  // its place in the ring

    uint cell(uint slot, uint column, uint lane) {
        return ((slot * columns + column) * lanes + lane) * group_size + thread;
    }

    uint window(uint output_row, uint candidate) {
        return ((image * push.y.outputs + output_row) * push.x.outputs + across.first + candidate) * push.inner + channel;
    }

    Windows fetch(uint output_row) {
        Windows windows;
        [unroll] for (uint candidate = 0; candidate < candidates; candidate++) {
            windows.words[candidate] = 0;
            windows.winners[candidate] = 0xffffffff;
            if (candidate >= across.count) continue;
            windows.words[candidate] = Elements(source, source_format).fetch(window(output_row, candidate), lanes);
            windows.winners[candidate] = Elements(indices, WORD).fetch(window(output_row, candidate), lanes);
        }
        return windows;
    }

    // The windows hold `rows` rows from the top on. A column beyond the edge may get terms, but is never stored.
    void add(Windows windows, uint output_row, uint rows) {
        [unroll] for (uint candidate = 0; candidate < candidates; candidate++) {
            Elements gradient = { source, source_format };
            float4 values = gradient.decode(windows.words[candidate], window(output_row, candidate), lanes);
            [unroll] for (uint lane = 0; lane < lanes; lane++) {
                uint row = windows.winners[candidate][lane] - (top * push.x.inputs + left);
                uint column = push.input_columns.split(row), slot = top_slot + row;
                if (all(bool3(row < rows, column < columns, push.x.covers(across.first + candidate, left + column))))
                    ring[cell(min(slot, slot - ring_rows), column, lane)] += values[lane];
            }
        }
    }

    [mutating]
    void store_up_to(uint end) {
        [loop] for (; top < end; top++) {
            uint first = ((image * push.y.inputs + top) * push.x.inputs + left) * push.inner + channel;
            [unroll] for (uint column = 0; column < columns; column++) {
                float4 sums = 0;
                [unroll] for (uint lane = 0; lane < lanes; lane++) {
                    sums[lane] = ring[cell(top_slot, column, lane)];
                    ring[cell(top_slot, column, lane)] = 0;
                }
                if (left + column < push.x.inputs)
                    Elements(result, result_format).store(first + column * push.inner, lanes, sums);
            }
            top_slot = top_slot + 1 == ring_rows ? 0 : top_slot + 1;
        }
    }
}

[kernel_name("max_pool_ring_backward")] [domain("nn")] [status("internal")] [tune_family("pool_ring")]
[grid(GROUPS("ceil_div(threads, group_size)"))] [shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint number = group_number(group) * group_size + thread;
    if (number >= push.threads) return;
    uint channel = push.lane_groups.split(number) * lanes, left = push.strips.split(number) * columns;
    uint top = push.bands.split(number) * push.band_rows, bottom = min(top + push.band_rows, push.y.inputs);
    Span down = push.y.windows(top, bottom - 1), across = push.x.windows(left, min(left + columns, push.x.inputs) - 1);
    Strip strip = { thread, number, channel, left, across, top, 0 };
    [loop] for (uint cell = 0; cell < ring_rows * columns * lanes; cell++) ring[cell * group_size + thread] = 0;

    Windows next = strip.fetch(min(down.first, push.y.outputs - 1));
    [loop] for (uint output_row = down.first; output_row < down.end(); output_row++) {
        Windows windows = next;
        if (output_row + 1 < down.end()) next = strip.fetch(output_row + 1);
        Span rows = push.y.taps(output_row).within(top, bottom);
        strip.store_up_to(rows.first);
        strip.add(windows, output_row, rows.count);
    }
    strip.store_up_to(bottom);
}
