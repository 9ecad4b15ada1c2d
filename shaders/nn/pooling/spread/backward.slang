// Backward pooling of [outer, height, width, inner] with large windows that barely overlap.
//
// The rows from the top of one window to the top of the next lie only in that window and the one before. So a thread
// loads four windows, and writes a column of such a band. Finding the windows costs more than that, so the
// thread goes on to the same column in each further slab of images.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/stage";
import "../common/window";
import storage;
#include "../common/grid.slangh"

// Elements to a store: consecutive channels if `interleaved`, otherwise consecutive columns.
[SpecializationConstant] const bool interleaved = false;
[SpecializationConstant] const uint lanes = 1;
[SpecializationConstant] const uint slabs = 1;
// Whether a workgroup takes whole rows, which leave through shared memory. Then there is one lane.
static const bool STAGED = stores > 0;

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "outer * y_outputs * x_outputs * inner_value")] RWByteAddressBuffer source;
[buffer("i32", "outer * y_outputs * x_outputs * inner_value")] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "outer * y_inputs * x_inputs * inner_value")] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint columns_per_group;
    uint piece_rows;
    float divisor_override;
    FastDivisor inner;
    // A column's number, from its innermost digit. A tall band is cut into pieces.
    FastDivisor row_columns;
    FastDivisor pieces;
    FastDivisor bands;  // they go on beyond the last window, to the end of the image
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

uint inner() { return interleaved ? push.inner.value : 1; }
uint row_length() { return push.row_columns.value * lanes; }
uint band_top(uint band) { return min(push.y.taps(band).first, push.y.inputs); }

// The band's window above and its own, each on the left and on the right.
struct Windows {
    uint4 words[4];
    uint4 winners[4];
}

struct Column {
    uint image, band, top, bottom, x, channel;
    Span across;

    static Column of(uint number) {
        uint offset = push.row_columns.split(number) * lanes, channel = interleaved ? push.inner.split(offset) : 0;
        uint piece = push.pieces.split(number), band = push.bands.split(number), end = band_top(band + 1);
        uint top = min(band_top(band) + piece * push.piece_rows, end);
        Span across = push.x.windows(offset, interleaved ? offset : offset + lanes - 1);
        return { number, band, top, min(top + push.piece_rows, end), offset, channel, across };
    }

    uint element() { return (image * push.y.inputs + top) * row_length() + x * inner() + channel; }
    uint2 output(uint window) { return uint2(across.first + window % 2, band + window / 2 - 1); }
    bool has(uint window) { return all(bool2(window % 2 < across.count, output(window).y < push.y.outputs)); }

    uint source_element(uint window) {
        return ((image * push.y.outputs + output(window).y) * push.x.outputs + output(window).x) * inner() + channel;
    }

    // Where the rows of the window above end, or those of the band's own.
    uint end_of(uint window) {
        return output(window).y < push.y.outputs ? clamp(push.y.taps(output(window).y).end(), top, bottom) : top;
    }

    Windows fetch(uint operation) {
        Windows windows;
        [ForceUnroll] for (uint window = 0; window < 4; window++) {
            windows.words[window] = windows.winners[window] = 0;
            if (!all(bool2(has(window), image < push.outer))) continue;
            uint first = source_element(window);
            windows.words[window] = Elements(source, source_format).fetch(first, interleaved ? lanes : 1);
            if (operation == ARGMAX) windows.winners[window] = Elements(indices, WORD).fetch(first, lanes);
        }
        return windows;
    }

    float4 gradients(Windows windows, uint window) {
        Elements gradient = { source, source_format };
        float4 values = gradient.decode(windows.words[window], source_element(window), interleaved ? lanes : 1);
        if (interleaved || lanes == 1) return values;
        bool4 is_held;
        [ForceUnroll] for (uint lane = 0; lane < 4; lane++) is_held[lane] = push.x.covers(output(window).x, x + lane);
        return select(is_held, values.x, 0.0);
    }
}

// Writes `rows` rows from `place` on: an element of the result, or a cell of the stage.
void write_rows(inout uint place, uint rows, float4 values) {
    uint end = place + rows * row_length();
    [loop] for (; place < end; place += row_length()) {
        if (STAGED) set_staged(place, values.x);
        else Elements(result, result_format).store(place, lanes, values);
    }
}

void spread(Column column, Windows windows, float4 weights, uint2 ends, uint place) {
    float4 own = column.gradients(windows, 2) * weights[2] + column.gradients(windows, 3) * weights[3];
    float4 both = own + column.gradients(windows, 0) * weights[0] + column.gradients(windows, 1) * weights[1];
    write_rows(place, ends.x - column.top, both);
    write_rows(place, ends.y - ends.x, own);
    write_rows(place, column.bottom - ends.y, 0);
}

void route(Column column, Windows windows, uint2 ends, uint place) {
    [loop] for (uint row = column.top; row < column.bottom; row++) {
        float4 sums = 0;
        [ForceUnroll] for (uint window = 0; window < 4; window++)
        [ForceUnroll] for (uint lane = 0; lane < 4; lane++)
            if (all(bool2(row < ends[window / 2], windows.winners[window][lane] == row * push.x.inputs + column.x)))
                sums[lane] += column.gradients(windows, window)[lane];
        write_rows(place, 1, sums);
    }
}

void pool(uint operation, uint3 group, uint thread) {
    uint slab_images = (push.outer + slabs - 1) / slabs, image_size = push.y.inputs * row_length();
    uint first = group_number(group) * push.columns_per_group;
    uint end = min(first + push.columns_per_group, slab_images * push.bands.value * push.pieces.value * push.row_columns.value);
    if (first >= end) return;
    Column column = Column.of(min(first + thread, end - 1));
    Windows next = column.fetch(operation);
    uint2 range = uint2(Column.of(first).element(), Column.of(end).element());
    uint2 ends = uint2(column.end_of(0), max(column.end_of(0), column.end_of(2)));
    float4 weights;
    [ForceUnroll] for (uint window = 0; window < 4; window++) {
        uint2 output = column.output(window);
        weights[window] = average_weight(push.divisor_override, push.y.counted(output.y) * push.x.counted(output.x));
    }

    [loop] for (uint slab = 0; slab < slabs && range.x < push.outer * image_size; slab++) {
        Column current = column;
        Windows windows = next;
        column.image += slab_images;
        if (slab + 1 < slabs) next = column.fetch(operation);
        if (first + thread < end && current.image < push.outer) {
            uint place = current.element() - (STAGED ? range.x & ~3 : 0);
            if (operation == SUM) spread(current, windows, weights, ends, place);
            else route(current, windows, ends, place);
        }
        if (STAGED) {
            GroupMemoryBarrierWithGroupSync();
            store_stage({ result, result_format }, range.x, min(range.y, push.outer * image_size), thread);
            GroupMemoryBarrierWithGroupSync();
        }
        range += slab_images * image_size;
    }
}

#define SPREAD(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_spread")] \
    [grid(GROUPS("ceil_div(ceil_div(outer, slabs) * bands_value * pieces_value * row_columns_value, columns_per_group)"))] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SPREAD("avg_pool_spread_backward")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

// Only with channels last.
SPREAD("max_pool_spread_backward")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, group, thread); }
