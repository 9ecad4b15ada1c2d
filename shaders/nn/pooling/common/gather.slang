// Pooling of any geometry, one result at a time: a forward result gathers its window's taps, and a
// backward result the windows that hold it. Tensors are [outer, depth, height, width, inner].
module gather;

import elements;
import reduction;
import storage;
import summation;
import window;

// Consecutive inner elements that a thread handles together: 1 or 4.
[SpecializationConstant] public const uint lanes = 1;
// Loads that a thread has in flight, up to MAX_BATCH. Batches also keep long windows within the
// 65,535 loop iterations that some drivers allow a thread.
[SpecializationConstant] public const uint batch = 1;
static const uint MAX_BATCH = 8;

public struct Geometry {
    public ExactAxis z;
    public ExactAxis y;
    public ExactAxis x;
    public uint inner;

    public uint3 inputs() { return uint3(x.inputs, y.inputs, z.inputs); }
    public uint3 outputs() { return uint3(x.outputs, y.outputs, z.outputs); }
}

// A result's coordinates, and the source element at the origin of its image and channel.
public struct Place {
    public uint3 at;
    public uint origin;

    public static Place of(uint element, uint3 result_size, uint3 source_size, uint inner) {
        uint pixel = element / inner, row = pixel / result_size.x;
        uint slice = row / result_size.y, image = slice / result_size.z;
        uint3 at = uint3(pixel, row, slice) - uint3(row, slice, image) * result_size;
        return { at, image * source_size.x * source_size.y * source_size.z * inner + element - pixel * inner };
    }
}

uint flatten(uint3 at, uint3 size) { return (at.z * size.y + at.y) * size.x + at.x; }

// Visits every `threads_per_output`th point of a box in row-major order, with no division after the start.
struct Walk {
    uint3 first;
    uint3 size;
    uint3 offset;
    uint3 step;

    static Walk over(Span x, Span y, Span z, uint member, uint threads_per_output) {
        uint3 size = uint3(max(x.count, 1), max(y.count, 1), x.count == 0 || y.count == 0 ? 0 : z.count);
        uint3 step = threads_per_output == 1 ? uint3(1, 0, 0) : unflatten(threads_per_output, size);
        uint3 offset = threads_per_output == 1 ? uint3(0) : unflatten(member, size);
        return { uint3(x.first, y.first, z.first), size, offset, step };
    }

    static uint3 unflatten(uint index, uint3 size) {
        uint row = index / size.x, slice = row / size.y;
        return uint3(index - row * size.x, row - slice * size.y, slice);
    }

    bool more() { return offset.z < size.z; }

    [mutating]
    void advance() {
        offset += step;
        if (offset.x >= size.x) offset += uint3(-size.x, 1, 0);
        if (offset.y >= size.y) offset += uint3(0, -size.y, 1);
    }
}

Walk taps_of(Geometry geometry, Place place, uint member, uint threads_per_output) {
    uint3 at = place.at;
    return Walk.over(geometry.x.taps(at.x), geometry.y.taps(at.y), geometry.z.taps(at.z), member, threads_per_output);
}

uint tap_position(Geometry geometry, Walk walk) {
    uint3 spacing = uint3(geometry.x.spacing(), geometry.y.spacing(), geometry.z.spacing());
    return flatten(walk.first + walk.offset * spacing, geometry.inputs());
}

public float window_weight(Geometry geometry, uint3 output, float divisor_override) {
    float counted = geometry.x.counted(output.x) * geometry.y.counted(output.y) * geometry.z.counted(output.z);
    return average_weight(divisor_override, counted);
}

// This member's share of a window, for each lane.
public Partial[4] gather_taps(
    uint operation, Elements source, Geometry geometry, Place place, uint member, uint threads_per_output)
{
    Partial partials[4];
    CompensatedSum sums[4];
    [ForceUnroll] for (uint lane = 0; lane < 4; lane++) {
        partials[lane] = Partial.empty(operation);
        sums[lane] = { 0, 0 };
    }
    for (Walk walk = taps_of(geometry, place, member, threads_per_output); walk.more();) {
        uint4 words[MAX_BATCH];
        int positions[MAX_BATCH];
        [ForceUnroll] for (uint tap = 0; tap < MAX_BATCH; tap++) {
            if (tap >= batch) continue;
            positions[tap] = walk.more() ? int(tap_position(geometry, walk)) : NO_POSITION;
            words[tap] = operation == SUM ? 0 : source.lowest();
            if (walk.more()) words[tap] = source.fetch(place.origin + positions[tap] * geometry.inner, lanes);
            walk.advance();
        }
        [ForceUnroll] for (uint tap = 0; tap < MAX_BATCH; tap++) {
            if (tap >= batch) continue;
            float4 values = source.decode(words[tap], place.origin + positions[tap] * geometry.inner, lanes);
            bool real = positions[tap] != NO_POSITION;
            [ForceUnroll] for (uint lane = 0; lane < 4; lane++)
                partials[lane].append(operation, Partial.of(operation, values[lane], positions[tap], real));
        }
        [ForceUnroll] for (uint lane = 0; lane < 4; lane++) {
            if (operation != SUM) continue;
            sums[lane].add(partials[lane].value(SUM));
            partials[lane] = Partial.empty(SUM);
        }
    }
    [ForceUnroll] for (uint lane = 0; lane < 4; lane++)
        if (operation == SUM) partials[lane].bits = asint(sums[lane].total());
    return partials;
}

// The maximum that a finished MAX or ARGMAX stands for, with the very bits that the input has.
public float maximum_of(uint operation, Partial partial, Elements source, Geometry geometry, Place place, uint lane) {
    uint origin = place.origin + lane;
    if (operation == ARGMAX && partial.position == NO_POSITION) return asfloat(NEGATIVE_ZERO | infinity_bits());
    if (operation == ARGMAX) return source.load(origin + partial.position * geometry.inner);
    float value = partial.value(MAX);
    if (asuint(value) != 0) return value;
    for (Walk walk = taps_of(geometry, place, 0, 1); walk.more(); walk.advance()) {
        value = source.load(origin + tap_position(geometry, walk) * geometry.inner);
        if (ties_with_zero(value)) break;
    }
    return value;
}

// This member's share of an input's gradient, for each lane. A SUM spreads each window's gradient
// evenly. An ARGMAX gives it to the input that its index names, counted from `index_origin`.
public float4 gather_windows(
    uint operation, Elements gradient, Elements indices, Geometry geometry, Place place,
    uint member, uint threads_per_output, float divisor_override, uint index_origin)
{
    uint3 input = place.at;
    uint own_index = index_origin + flatten(input, geometry.inputs());
    CompensatedSum sums[4] = { { 0, 0 }, { 0, 0 }, { 0, 0 }, { 0, 0 } };
    Walk walk = Walk.over(
        geometry.x.windows(input.x), geometry.y.windows(input.y), geometry.z.windows(input.z),
        member, threads_per_output);
    while (walk.more()) {
        float4 sum = 0;
        [ForceUnroll] for (uint tap = 0; tap < MAX_BATCH; tap++) {
            if (tap >= batch) continue;
            uint3 output = walk.first + walk.offset;
            if (walk.more() && geometry.x.hits(output.x, input.x) && geometry.y.hits(output.y, input.y) &&
                geometry.z.hits(output.z, input.z)) {
                uint element = place.origin + flatten(output, geometry.outputs()) * geometry.inner;
                float4 values = gradient.decode(gradient.fetch(element, lanes), element, lanes);
                if (operation == SUM) sum += values * window_weight(geometry, output, divisor_override);
                else sum += select(indices.fetch(element, lanes) == own_index, values, 0.0);
            }
            walk.advance();
        }
        [ForceUnroll] for (uint lane = 0; lane < 4; lane++) sums[lane].add(sum[lane]);
    }
    return float4(sums[0].total(), sums[1].total(), sums[2].total(), sums[3].total());
}
