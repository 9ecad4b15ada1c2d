// The backward of average pooling over planes [outer, depth, height, width] with windows that barely overlap.
//
// Along an axis, the inputs fall into zones, over which the gradient is constant. Where windows overlap, zone 2o is
// window o alone, and zone 2o + 1 is shared with the next. A workgroup computes the zones under a range of the result
// into shared memory, in the result's format, and copies them out. Finding an input's zone costs more than that,
// so it takes the same range of each of many slabs of whole planes. Each slice of a volume has zones of its own.
import attributes;
import "../common/elements";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 128;
[SpecializationConstant] const uint zones_per_thread = 1;
// The most windows that hold one input along each axis: 1 or 2.
[SpecializationConstant] const uint windows_z = 1;
[SpecializationConstant] const uint windows_y = 1;
[SpecializationConstant] const uint windows_x = 1;
[SpecializationConstant] const bool volumetric = false;
// Whether every window's sum is divided by `divisor`.
[SpecializationConstant] const bool same_divisors = false;
// Whether a slice is one row.
[SpecializationConstant] const bool linear = false;
// Whether a vector can lie in more than two rows.
[SpecializationConstant] const bool narrow = false;

// The elements of a 16-byte vector. An entry of `zones` is one zone of as many slabs.
static const uint LANES = 4 + 4 * uint(result_format != WORD), CORNERS = windows_z * windows_y * windows_x;
// The entry for inputs that lie in no window.
static const uint NO_ZONE = zones_per_thread * group_size;
groupshared uint4 zones[NO_ZONE + NO_ZONE / 8 + 1];

// The gaps keep threads whose zones lie two or four apart in different banks.
uint skewed(uint slot) { return slot + slot / 8; }

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape("outer, z_outputs_value, y_outputs_value, x_outputs_value")]
RWByteAddressBuffer source;
[buffer("f32|f16|bf16", "")] [shape("outer, z_inputs, y_inputs, x_inputs")] [overwrites] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint slab_planes;  // unless there is one slab, these are whole vectors of the result and words of the source
    float divisor;
    // The multipliers of FastDivisors whose values follow from the axes.
    uint input_rows_magic;
    uint input_columns_magic;
    uint zone_rows_magic;
    uint zone_columns_magic;
    DenseAxis z;
    DenseAxis y;
    DenseAxis x;
};
[[vk::push_constant]] PushConstants push;

FastDivisor input_rows() { return { push.y.inputs, push.input_rows_magic }; }
FastDivisor input_columns() { return { push.x.inputs, push.input_columns_magic }; }
FastDivisor zone_rows() { return { (push.y.outputs.value - 1) * windows_y + 1, push.zone_rows_magic }; }
FastDivisor zone_columns() { return { (push.x.outputs.value - 1) * windows_x + 1, push.zone_columns_magic }; }

// An input that lies in no window is given a zone beside it.
struct Zone {
    uint number;
    bool is_held;

    static Zone along(DenseAxis axis, uint windows, uint input) {
        Span span = axis.get().windows(input);
        uint last = axis.outputs.value - 1;
        return { min(windows == 1 ? span.first : span.first + max(span.end(), 1) - 1, last * windows), span.count > 0 };
    }

    // The first of a row of inputs, counting both over all slices.
    static Zone of_row(uint row) {
        Zone down = { 0, true };
        if (!linear) down = along(push.y, windows_y, input_rows().split(row));
        return { (row * zone_rows().value + down.number) * zone_columns().value, down.is_held };
    }

    Zone at(uint column) {
        Zone across = along(push.x, windows_x, column);
        return { number + across.number, all(bool2(is_held, across.is_held)) };
    }
}

// The lowest zone under the elements from this one on, or the highest under those up to it.
uint bound(uint element, bool is_last) {
    uint column = input_columns().split(element);
    Zone row = Zone.of_row(element);
    return linear ? row.at(column).number : row.number + (is_last ? zone_columns().value - 1 : 0);
}

// The windows that make up a zone of the first slab. Those that it lacks have no weight.
struct Corners {
    uint windows[CORNERS];
    float weights[CORNERS];

    static Corners of(uint zone) {
        uint x = zone_columns().split(zone), y = linear ? 0 : zone_rows().split(zone), plane = zone;
        Span deep = { 0, 1 };
        if (volumetric) deep = push.z.get().windows(plane % push.z.inputs);
        if (volumetric) plane /= push.z.inputs;
        uint3 first = uint3(x / windows_x, y / windows_y, deep.first);
        uint3 count = uint3(x % windows_x + 1, y % windows_y + 1, deep.count);
        Corners corners;
        [unroll] for (uint corner = 0; corner < CORNERS; corner++) {
            uint3 step = uint3(corner % windows_x, corner / windows_x % windows_y, corner / windows_x / windows_y);
            uint3 at = first + step;
            float counted = push.x.get().counted(at.x) * (linear ? 1 : push.y.get().counted(at.y));
            if (volumetric) counted *= push.z.get().counted(at.z);
            float weight = same_divisors ? 1 / push.divisor : 1 / counted;
            uint row = (plane * push.z.outputs.value + at.z) * push.y.outputs.value + at.y;
            corners.windows[corner] = row * push.x.outputs.value + at.x;
            corners.weights[corner] = all(step < count) ? weight : 0;
        }
        return corners;
    }

    // The zone's entry for the slabs from `first_slab` on.
    uint4 entry(uint first_slab) {
        Elements gradient = { source, source_format }, target = { result, result_format };
        uint plane_windows = push.z.outputs.value * push.y.outputs.value * push.x.outputs.value;
        uint pitch = push.slab_planes * plane_windows / gradient.per_word();
        uint last = (push.outer * plane_windows - 1) / gradient.per_word();
        float sums[8];
        [ForceUnroll] for (uint slab = 0; slab < 8; slab++) sums[slab] = 0;
        [unroll] for (uint corner = 0; corner < CORNERS; corner++)
        [unroll] for (uint slab = 0; slab < LANES; slab++) {
            // Clamping, not branching, keeps all of these loads in flight together.
            uint word = min(windows[corner] / gradient.per_word() + (first_slab + slab) * pitch, last);
            float value = gradient.decode(load_u32(source, word), windows[corner], 1).x;
            if ((corner == 0 && !volumetric) || weights[corner] != 0) sums[slab] += value * weights[corner];
        }
        uint4 words;
        [ForceUnroll] for (uint word = 0; word < 4; word++)
            words[word] = LANES == 4 ? asuint(sums[word]) : target.pack(float2(sums[2 * word], sums[2 * word + 1]));
        return words;
    }
}

// An entry's element for one slab, in the top bits.
uint bits_of(uint4 entry, uint slab) {
    return LANES == 4 ? entry[slab % 4] : slab % 2 == 0 ? entry[slab / 2] << 16 : entry[slab / 2] & 0xffff0000;
}

// Writes a vector to each slab of the entries, and moves `element` on to the next slab.
void copy_out(uint slots[LANES], inout uint element, uint slab_size, uint result_count) {
    uint4 entries[LANES];
    [unroll] for (uint lane = 0; lane < LANES; lane++) entries[lane] = zones[slots[lane]];
    uint whole = result_count / LANES * LANES, cut_slab = LANES;
    [unroll] for (uint slab = 0; slab < LANES; slab++) {
        uint4 words;
        [ForceUnroll] for (uint word = 0; word < 4; word++) {
            words[word] = bits_of(entries[(word + 1) * LANES / 4 - 1], slab);
            if (LANES == 8) words[word] |= bits_of(entries[word * LANES / 4], slab) >> 16;
        }
        if (element < whole) store_u32x4(result, element / (LANES / 4), words);
        if (element == whole) cut_slab = slab;
        element = min(element + slab_size, whole + LANES);
    }
    if (cut_slab == LANES) return;
    [unroll] for (uint lane = 0; lane < LANES; lane++) {
        float value = asfloat(bits_of(entries[lane], cut_slab));
        if (whole + lane < result_count) Elements(result, result_format, true).store(whole + lane, 1, value);
    }
}

[kernel_name("avg_pool_spread_planar_backward")] [domain("nn")] [status("internal")] [tune_family("pool_spread")]
[grid("fold(ceil_div(slab_planes * z_inputs * y_inputs * x_inputs, 4 + 4 * min(result_format, 1)))")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint plane_size = push.z.inputs * push.y.inputs * push.x.inputs;
    uint slab_size = push.slab_planes * plane_size, result_count = push.outer * plane_size;
    uint start = folded_group(group, group_size) * group_size * LANES, end = min(start + group_size * LANES, slab_size);
    if (start >= end) return;
    uint origin = bound(start, false), count = bound(end - 1, true) + 1 - origin;
    Corners corners[zones_per_thread];
    [unroll] for (uint own = 0; own < zones_per_thread; own++)
        if (own * group_size + thread < count) corners[own] = Corners.of(origin + own * group_size + thread);
    if (thread == 0) zones[skewed(NO_ZONE)] = 0;

    uint element = start + thread * LANES, row = element, column = input_columns().split(row), slots[LANES];
    Zone own_row = Zone.of_row(row), next_row = Zone.of_row(row + 1);
    [unroll] for (uint lane = 0; lane < LANES; lane++) {
        Zone zone = own_row.at(column);
        slots[lane] = skewed(all(bool2(zone.is_held, element + lane < end)) ? zone.number - origin : NO_ZONE);
        bool wraps = ++column == push.x.inputs;
        if (narrow) next_row = Zone.of_row(row + 1);
        own_row = { select(wraps, next_row.number, own_row.number), select(wraps, next_row.is_held, own_row.is_held) };
        column = wraps ? 0 : column;
        row += uint(wraps);
    }

    bool has_vector = element < end;
    [loop] for (uint slab = 0; slab * push.slab_planes < push.outer; slab += LANES) {
        uint4 entries[zones_per_thread];
        [unroll] for (uint own = 0; own < zones_per_thread; own++)
            if (own * group_size + thread < count) entries[own] = corners[own].entry(slab);
        if (slab > 0) GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint own = 0; own < zones_per_thread; own++)
            if (own * group_size + thread < count) zones[skewed(own * group_size + thread)] = entries[own];
        GroupMemoryBarrierWithGroupSync();
        if (has_vector) copy_out(slots, element, slab_size, result_count);
    }
}
