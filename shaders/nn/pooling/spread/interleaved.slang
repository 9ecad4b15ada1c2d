// Backward pooling of [outer, depth, height, width, inner] with large windows that barely overlap.
//
// The rows from the top of one window to the top of the next lie only in that window and the one above.
// So a thread loads four windows, or eight in a volume, and writes a column of such a band.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 256;
[SpecializationConstant] const uint lanes = 1;  // channels
[SpecializationConstant] const uint section_rows = 16;
// The most windows that hold one input along each axis: 1 or 2.
[SpecializationConstant] const uint windows_z = 1;
[SpecializationConstant] const uint windows_y = 1;
[SpecializationConstant] const uint windows_x = 1;
[SpecializationConstant] const bool volumetric = false;

static const uint BESIDE = windows_z * windows_x, WINDOWS = windows_y * BESIDE;

#define WINDOWS_SHAPE "outer, z_outputs_value, y_outputs_value, x_outputs_value, lane_groups_value * lanes"
// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape(WINDOWS_SHAPE)] RWByteAddressBuffer source;
[buffer("i32", "")] [shape(WINDOWS_SHAPE)] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape("outer, z_inputs, y_inputs, x_inputs, lane_groups_value * lanes")] [overwrites]
RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    float divisor_override;
    // A thread's number, from its innermost digit. A tall band is cut into sections.
    FastDivisor lane_groups;
    uint input_columns_magic;
    FastDivisor sections;  // of a slice. Its bands go on beyond the last window, to the end of the rows
    uint band_sections;
    DenseAxis z;
    DenseAxis y;
    DenseAxis x;
};
[[vk::push_constant]] PushConstants push;

uint band_top(uint band) { return min(push.y.get().taps(band).first, push.y.inputs); }

void pool(uint operation, uint number) {
    FastAxis z = push.z.get(), y = push.y.get(), x = push.x.get();
    uint inner = push.lane_groups.value * lanes, channel = push.lane_groups.split(number) * lanes;
    uint column = FastDivisor(x.inputs, push.input_columns_magic).split(number);
    uint section = push.sections.split(number), band = section, slices = number;
    [branch] if (push.band_sections > 1) band /= push.band_sections;
    uint image = volumetric ? slices / z.inputs : slices;
    if (image >= push.outer) return;
    uint slice = volumetric ? slices - image * z.inputs : 0;
    uint top = band_top(band) + (section - band * push.band_sections) * section_rows;
    uint bottom = min(top + section_rows, band_top(band + 1));
    Span across = x.windows(column), deep = { 0, 1 };
    if (volumetric) deep = z.windows(slice);

    // Those above the band come before its own.
    Elements gradient = { source, source_format }, target = { result, result_format };
    uint4 words[WINDOWS], winners[WINDOWS];
    uint elements[WINDOWS];
    float weights[WINDOWS];
    [unroll] for (uint window = 0; window < WINDOWS; window++) {
        uint3 step = uint3(window % windows_x, window / BESIDE, window % BESIDE / windows_x);
        uint3 at = uint3(across.first, band + 1 - windows_y, deep.first) + step;
        float counted = x.counted(at.x) * y.counted(at.y) * (volumetric ? z.counted(at.z) : 1);
        weights[window] = operation == SUM ? average_weight(push.divisor_override, counted) : 1;
        elements[window] = (((image * z.outputs + at.z) * y.outputs + at.y) * x.outputs + at.x) * inner + channel;
        words[window] = winners[window] = 0;
        if (!all(bool3(step.x < across.count, at.y < y.outputs, step.z < deep.count))) continue;
        words[window] = gradient.fetch(elements[window], lanes);
        if (operation == ARGMAX) winners[window] = Elements(indices, WORD).fetch(elements[window], lanes);
    }
    float4 shares[WINDOWS];
    [unroll] for (uint window = 0; window < WINDOWS; window++)
        shares[window] = gradient.decode(words[window], elements[window], lanes) * weights[window];

    // Each run of rows lies in the same windows, so an average is summed and rounded once for it.
    uint row = top, element = ((slices * y.inputs + top) * x.inputs + column) * inner + channel;
    [unroll] for (uint run = 0; run <= windows_y; run++) {
        uint end = run == windows_y ? bottom : min(y.taps(band + 1 - windows_y + run).end(), bottom);
        if (run + 1 < windows_y && band == 0) continue;
        float4 whole = 0;
        [unroll] for (uint window = run * BESIDE; window < WINDOWS; window++) whole += shares[window];
        [loop] for (; row < end; row++, element += x.inputs * inner) {
            float4 sums = 0;
            [unroll] for (uint window = run * BESIDE; window < WINDOWS; window++)
                sums += select(winners[window] == (slice * y.inputs + row) * x.inputs + column, shares[window], 0.0);
            target.store(element, lanes, operation == SUM ? whole : sums);
        }
    }
}

#define SPREAD(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_spread")] \
    [grid("fold(outer * z_inputs * sections_value * x_inputs * lane_groups_value)")] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SPREAD("avg_pool_spread_backward")
void average(uint3 id : SV_DispatchThreadID) { pool(SUM, folded_index(id)); }

SPREAD("max_pool_spread_backward")
void maximum(uint3 id : SV_DispatchThreadID) { pool(ARGMAX, folded_index(id)); }
