// Backward pooling of images [outer, height, width, inner] with large or adaptive windows.
//
// A thread owns one column of a band of input rows, in shared memory. For each output row whose
// windows reach the band, it gathers from the windows that hold its column, and adds that to the rows
// concerned. So a window costs its width, not its area, and no two threads share a sum.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/stage";
import "../common/window";
import storage;
#include "../common/grid.slangh"

// The most windows of one output row that can hold one column.
[SpecializationConstant] const uint candidates = 1;
// With whole rows, a workgroup's bands are one range of memory. Otherwise it has a segment of one band.
[SpecializationConstant] const bool whole_rows = true;
[SpecializationConstant] const bool interleaved = false;

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape("outer, y_outputs, x_outputs, inner_value")] RWByteAddressBuffer source;
[buffer("i32", "")] [shape("outer, y_outputs, x_outputs, inner_value")] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape("outer, y_inputs, x_inputs, inner_value")] [overwrites]
RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint band_rows;
    uint bands_per_group;
    uint width_inverse;  // of the width's odd part, modulo 2^32
    float divisor_override;
    FastDivisor inner;
    FastDivisor bands;  // in an image
    FastDivisor segment;  // its length
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

uint inner() { return interleaved ? push.inner.value : 1; }

// The first row of a band, counting both over all images.
uint band_start(uint band) {
    uint in_image = push.bands.split(band);
    return band * push.y.inputs + in_image * push.band_rows;
}

// offset / width if that leaves no remainder, and otherwise a number above any row.
uint exact_rows(uint offset) {
    uint product = offset * push.width_inverse, twos = firstbitlow(push.x.inputs);
    return product >> twos | product << (32 - twos & 31);
}

// Sums one column of one band into the stage, where its top row is at `top`.
void sum_column(uint operation, uint band, uint column, uint top) {
    Elements gradient = { source, source_format };
    uint image = band, first_row = push.bands.split(image) * push.band_rows;
    uint end_row = min(first_row + push.band_rows, push.y.inputs);
    uint channel = interleaved ? push.inner.split(column) : 0, pitch = push.segment.value;
    Span across = push.x.windows(column), outputs = push.y.windows(first_row, end_row - 1);
    float weights[candidates];
    [unroll] for (uint index = 0; index < candidates; index++)
        weights[index] = push.divisor_override != 0 ? 1 : 1.0 / push.x.counted(across.first + index);

    for (uint output = outputs.first; output < outputs.end(); output++) {
        uint first = ((image * push.y.outputs + output) * push.x.outputs + across.first) * inner() + channel;
        uint words[candidates], targets[candidates];
        [unroll] for (uint index = 0; index < candidates; index++) {
            words[index] = 0;
            targets[index] = uint(NO_POSITION);
            if (index >= across.count) continue;
            words[index] = gradient.fetch(first + index * inner(), 1).x;
            if (operation == ARGMAX) targets[index] = load_u32(indices, first + index * inner());
        }
        Span down = push.y.taps(output).within(first_row, end_row);
        uint low = down.first, rows = down.count, entry = top + (low - first_row) * pitch;
        float values[candidates];
        [unroll] for (uint index = 0; index < candidates; index++) {
            values[index] = gradient.decode(words[index], first + index * inner(), 1).x;
            targets[index] = exact_rows(targets[index] - (low * push.x.inputs + column));
        }
        if (operation == SUM) {
            float sum = 0;
            [unroll] for (uint index = 0; index < candidates; index++) sum += values[index] * weights[index];
            sum *= average_weight(push.divisor_override, push.y.counted(output));
            for (uint row = 0; row < rows; row++) add_to_staged(entry + row * pitch, sum);
            continue;
        }
        // The indices of a real forward pass name at most one row here; others take more rounds.
        for (uint row = 0;; row++) {
            uint ahead = rows - row;
            [unroll] for (uint index = 0; index < candidates; index++) ahead = min(ahead, targets[index] - row);
            row += ahead;
            if (row >= rows) break;
            float sum = 0;
            [unroll] for (uint index = 0; index < candidates; index++)
                if (targets[index] == row) sum += values[index];
            add_to_staged(entry + row * pitch, sum);
        }
    }
}

void pool(uint operation, uint3 group_id, uint thread) {
    uint group = group_number(group_id), length = push.x.inputs * inner(), pitch = push.segment.value;
    uint segments = whole_rows ? 1 : (length + pitch - 1) / pitch, all_bands = push.outer * push.bands.value;
    uint first_band = group / segments * push.bands_per_group, first_column = group % segments * pitch;
    if (first_band >= all_bands) return;
    uint end_band = min(first_band + push.bands_per_group, all_bands);
    uint first_row = band_start(first_band), end_row = band_start(end_band);
    // The stage is shifted to the alignment of the result. Segments are aligned already.
    uint start = first_row * length + first_column, shift = start & 3;

    clear_stage(thread);
    for (uint task = thread; task < (end_band - first_band) * pitch; task += group_size) {
        uint band = task, column = push.segment.split(band);
        uint top = shift + (band_start(first_band + band) - first_row) * pitch + column;
        if (first_column + column < length) sum_column(operation, first_band + band, first_column + column, top);
    }
    GroupMemoryBarrierWithGroupSync();
    Elements target = { result, result_format };
    if (whole_rows) {
        store_stage(target, start, end_row * length, thread);
        return;
    }
    [unroll] for (uint store = 0; store < stores; store++) {
        uint entry = (store * group_size + thread) * 4, row = entry, column = push.segment.split(row);
        if (first_row + row < end_row)
            store_four_staged(target, entry, start + row * length + column, 0, (first_row + row + 1) * length);
    }
}

#define SHARED_TILE(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_shared_tile")] \
    [grid(GROUPS("ceil_div(outer * bands_value, bands_per_group) * " \
                 "ceil_div(x_inputs * inner_value, segment_value)"))] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SHARED_TILE("avg_pool_shared_tile_backward")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

SHARED_TILE("max_pool_shared_tile_backward")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, group, thread); }
