// Backward pooling of [outer, height, width, inner] with large windows that barely overlap.
//
// The rows from the top of one window to the top of the next lie only in that window and the one above.
// So a thread loads four windows, and writes a column of such a band.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 256;
[SpecializationConstant] const uint lanes = 1;  // channels

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape("outer, y_outputs, x_outputs, inner")] RWByteAddressBuffer source;
[buffer("i32", "")] [shape("outer, y_outputs, x_outputs, inner")] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape("outer, y_inputs, x_inputs, inner")] [overwrites] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint inner;
    uint section_rows;
    float divisor_override;
    // A thread's number, from its innermost digit. A tall band is cut into sections.
    FastDivisor lane_groups;
    FastDivisor input_columns;
    FastDivisor sections;
    FastDivisor bands;  // they go on beyond the last window, to the end of the image
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

uint band_top(uint band) { return min(push.y.taps(band).first, push.y.inputs); }

void pool(uint operation, uint number) {
    uint channel = push.lane_groups.split(number) * lanes, x = push.input_columns.split(number);
    uint section = push.sections.split(number), band = push.bands.split(number), image = number;
    if (image >= push.outer) return;
    uint top = band_top(band) + section * push.section_rows, bottom = min(top + push.section_rows, band_top(band + 1));
    Span across = push.x.windows(x);

    // The window above and the band's own, each on the left and on the right.
    Elements gradient = { source, source_format };
    uint4 words[4], winners[4];
    uint elements[4];
    [ForceUnroll] for (uint window = 0; window < 4; window++) {
        uint row = band + window / 2 - 1, column = across.first + window % 2;
        elements[window] = ((image * push.y.outputs + row) * push.x.outputs + column) * push.inner + channel;
        words[window] = winners[window] = 0;
        if (!all(bool2(window % 2 < across.count, row < push.y.outputs))) continue;
        words[window] = gradient.fetch(elements[window], lanes);
        if (operation == ARGMAX) winners[window] = Elements(indices, WORD).fetch(elements[window], lanes);
    }
    float4 shares[4];
    [ForceUnroll] for (uint window = 0; window < 4; window++) {
        float counted = push.y.counted(band + window / 2 - 1) * push.x.counted(across.first + window % 2);
        float weight = operation == SUM ? average_weight(push.divisor_override, counted) : 1;
        shares[window] = gradient.decode(words[window], elements[window], lanes) * weight;
    }

    uint2 ends = uint2(push.y.taps(band - 1).end(), push.y.taps(band).end());
    [loop] for (uint row = top; row < bottom; row++) {
        uint position = row * push.x.inputs + x;
        float4 sums = 0;
        [ForceUnroll] for (uint window = 0; window < 4; window++)
        [ForceUnroll] for (uint lane = 0; lane < 4; lane++)
            if (all(bool2(row < ends[window / 2], operation == SUM || winners[window][lane] == position)))
                sums[lane] += shares[window][lane];
        uint pixel = image * push.y.inputs * push.x.inputs + position;
        Elements(result, result_format).store(pixel * push.inner + channel, lanes, sums);
    }
}

#define SPREAD(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_spread")] \
    [grid("fold(outer * bands_value * sections_value * x_inputs * lane_groups_value)")] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SPREAD("avg_pool_spread_backward")
void average(uint3 id : SV_DispatchThreadID) { pool(SUM, folded_index(id)); }

SPREAD("max_pool_spread_backward")
void maximum(uint3 id : SV_DispatchThreadID) { pool(ARGMAX, folded_index(id)); }
