// The backward of max pooling over [outer, height, width, inner], for large fixed windows that overlap.
//
// A thread owns a strip of input columns in one channel, and walks down the rows of windows that reach it. Each
// window adds its gradient to the input that its index names, in a ring of rows in shared memory that no other thread
// touches. So a window costs the same whatever its height, and no thread waits for another.
import attributes;
import "../common/elements";
import "../common/window";
import storage;
#include "../common/grid.slangh"

[SpecializationConstant] const uint group_size = 64;
[SpecializationConstant] const uint lanes = 1;  // channels, so that 16-bit results are whole words
[SpecializationConstant] const uint columns = 4;  // a multiple of the stride
[SpecializationConstant] const uint kernel_y = 1;
[SpecializationConstant] const uint kernel_x = 1;
[SpecializationConstant] const uint stride_x = 1;
[SpecializationConstant] const uint padding_x = 0;

// The windows of an output row that reach a strip, and how many of them lie before the strip's own first.
static const uint WINDOWS_BEFORE = (kernel_x - 1 - padding_x) / stride_x;
static const uint CANDIDATES = WINDOWS_BEFORE + (columns - 1 + padding_x) / stride_x + 1;
// The threads' entries are interleaved. After its ring, each has one for the terms that belong to other strips.
static const uint COLUMN_PITCH = lanes * group_size, ROW_PITCH = columns * COLUMN_PITCH, SPARE = kernel_y * ROW_PITCH;
groupshared float ring[SPARE + group_size];

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape("outer, y_outputs, x_outputs, inner")] RWByteAddressBuffer source;
[buffer("i32", "")] [shape("outer, y_outputs, x_outputs, inner")] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape("outer, y_inputs, x_inputs, inner")] [overwrites] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint inner;
    uint band_rows;
    uint threads;
    // A thread's number, from its innermost digit.
    FastDivisor lane_groups;
    FastDivisor strips;
    FastDivisor bands;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

struct Windows {
    uint4 words[CANDIDATES];
    uint4 winners[CANDIDATES];
}

struct Terms {
    uint entries[CANDIDATES * lanes];
    float values[CANDIDATES * lanes];
}

struct Strip {
    uint thread;
    uint image;
    uint channel;
    uint left;
    uint leftmost;  // the first window of a row, which may be negative
    uint reciprocal;  // of the width. The host keeps it exact for the offsets within a window.
    uint top;  // the first row that is still to be stored
    uint top_slot;  // its place in the ring

    uint first_window(uint output_row) {
        return ((image * push.y.outputs + output_row) * push.x.outputs + leftmost) * push.inner + channel;
    }

    // Leaves alone the windows that lie beyond the edges.
    void fetch(inout Windows windows, uint output_row) {
        uint first = first_window(output_row);
        [unroll] for (uint candidate = 0; candidate < CANDIDATES; candidate++) {
            if (leftmost + candidate >= push.x.outputs) continue;
            windows.words[candidate] = Elements(source, source_format).fetch(first + candidate * push.inner, lanes);
            windows.winners[candidate] = Elements(indices, WORD).fetch(first + candidate * push.inner, lanes);
        }
    }

    // The windows hold `rows` rows from the top on. A column beyond the edge may get terms, but is never stored.
    Terms aim(Windows windows, uint output_row, uint rows) {
        Terms terms;
        uint corner = top * push.x.inputs + left;
        [unroll] for (uint candidate = 0; candidate < CANDIDATES; candidate++) {
            uint window = first_window(output_row) + candidate * push.inner;
            float4 values = Elements(source, source_format).decode(windows.words[candidate], window, lanes);
            int start = int((candidate - WINDOWS_BEFORE) * stride_x - padding_x);
            uint low = max(start, 0), high = min(start + int(kernel_x), int(columns));
            [unroll] for (uint lane = 0; lane < lanes; lane++) {
                uint offset = windows.winners[candidate][lane] - corner - low, row = high_product(offset, reciprocal);
                uint column = offset - row * push.x.inputs, slot = min(top_slot + row, top_slot + row - kernel_y);
                uint entry = slot * ROW_PITCH + (low + column) * COLUMN_PITCH + lane * group_size;
                terms.entries[candidate * lanes + lane] = all(bool2(row < rows, column < high - low)) ? entry : SPARE;
                terms.values[candidate * lanes + lane] = values[lane];
            }
        }
        return terms;
    }

    [mutating]
    void store_up_to(uint end) {
        [loop] for (; top < end; top++) {
            uint first = ((image * push.y.inputs + top) * push.x.inputs + left) * push.inner + channel;
            uint first_entry = top_slot * ROW_PITCH + thread;
            [unroll] for (uint column = 0; column < columns; column++) {
                float4 sums = 0;
                [unroll] for (uint lane = 0; lane < lanes; lane++) {
                    sums[lane] = ring[first_entry + column * COLUMN_PITCH + lane * group_size];
                    ring[first_entry + column * COLUMN_PITCH + lane * group_size] = 0;
                }
                if (left + column < push.x.inputs)
                    Elements(result, result_format).store(first + column * push.inner, lanes, sums);
            }
            top_slot = top_slot + 1 == kernel_y ? 0 : top_slot + 1;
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
    uint leftmost = left / stride_x - WINDOWS_BEFORE;
    Strip strip = { thread, number, channel, left, leftmost, 0xffffffff / push.x.inputs + 1, top, 0 };
    Span down = push.y.windows(top, bottom - 1);
    Windows windows;
    [unroll] for (uint candidate = 0; candidate < CANDIDATES; candidate++)
        windows.words[candidate] = windows.winners[candidate] = 0xffffffff;
    strip.fetch(windows, min(down.first, push.y.outputs - 1));
    [loop] for (uint entry = thread; entry < SPARE + group_size; entry += group_size) ring[entry] = 0;

    [loop] for (uint output_row = down.first; output_row < down.end(); output_row++) {
        Span rows = push.y.taps(output_row).within(top, bottom);
        strip.store_up_to(rows.first);
        Terms terms = strip.aim(windows, output_row, rows.count);
        strip.fetch(windows, min(output_row + 1, down.end() - 1));
        [unroll] for (uint term = 0; term < CANDIDATES * lanes; term++)
            ring[terms.entries[term] + thread] += terms.values[term];
    }
    strip.store_up_to(bottom);
}
