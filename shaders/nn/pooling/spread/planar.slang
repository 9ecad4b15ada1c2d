// The backward of average pooling over planes [outer, height, width] with large windows that barely overlap.
//
// Along an axis, the inputs fall into runs that lie in one window or in two: zone 2o is window o alone, and
// zone 2o + 1 is shared with the next. The gradient is constant over a zone, so a workgroup computes the zones under
// a range of the result into shared memory, and copies them out. Finding an input's zone costs more than that,
// so it takes the same range of each slab of whole planes.
import attributes;
import "../common/elements";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 256;
[SpecializationConstant] const uint slabs = 1;
// More than the zones in the rows that a range touches. The last is for inputs that lie in no window.
[SpecializationConstant] const uint capacity = 32;

groupshared float zones[slabs * capacity];

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape("outer, y_outputs, x_outputs")] RWByteAddressBuffer source;
[buffer("f32|f16|bf16", "")] [shape("outer, y_inputs, x_inputs")] [overwrites] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint slab_planes;  // their elements are whole vectors, unless there is one slab
    float divisor_override;
    FastDivisor input_rows;
    FastDivisor input_columns;
    FastDivisor zone_rows;
    FastDivisor zone_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

// An input that lies in no window is given a zone beside it.
uint zone_along(FastAxis axis, Span windows) {
    return min(windows.first + max(windows.end(), 1) - 1, 2 * axis.outputs - 2);
}

// The first zone of the row that a row of inputs lies in, counting both over all planes.
uint first_zone(uint row, out bool is_held) {
    Span down = push.y.windows(push.input_rows.split(row));
    is_held = down.count > 0;
    return (row * push.zone_rows.value + zone_along(push.y, down)) * push.zone_columns.value;
}

void compute_zone(uint zone, uint slot) {
    uint x = push.zone_columns.split(zone), y = push.zone_rows.split(zone), plane = zone;
    uint plane_windows = push.y.outputs * push.x.outputs;
    float sums[slabs];
    [unroll] for (uint slab = 0; slab < slabs; slab++) sums[slab] = 0;
    [ForceUnroll] for (uint corner = 0; corner < 4; corner++) {
        uint row = (y + corner / 2) / 2, column = (x + corner % 2) / 2;
        uint window = plane * plane_windows + row * push.x.outputs + column;
        float weight = average_weight(push.divisor_override, push.y.counted(row) * push.x.counted(column));
        [unroll] for (uint slab = 0; slab < slabs; slab++) {
            // Clamping, not branching, keeps all of these loads in flight together.
            uint element = min(window + slab * push.slab_planes * plane_windows, push.outer * plane_windows - 1);
            float share = Elements(source, source_format).load(element) * weight;
            sums[slab] += all(bool2(corner / 2 <= (y & 1), corner % 2 <= (x & 1))) ? share : 0;
        }
    }
    [unroll] for (uint slab = 0; slab < slabs; slab++) zones[slab * capacity + slot] = sums[slab];
}

[kernel_name("avg_pool_spread_planar_backward")] [domain("nn")] [status("internal")] [tune_family("pool_spread")]
[grid("fold(ceil_div(slab_planes * y_inputs * x_inputs, 4))")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint plane_size = push.y.inputs * push.x.inputs, slab_size = push.slab_planes * plane_size;
    uint start = folded_group(group, group_size) * group_size * 4, end = min(start + group_size * 4, slab_size);
    if (start >= end) return;
    bool is_held;
    uint origin = first_zone(push.input_columns.divide(start), is_held);
    uint count = first_zone(push.input_columns.divide(end - 1), is_held) + push.zone_columns.value - origin;
    for (uint slot = thread; slot < count; slot += group_size) compute_zone(origin + slot, slot);
    if (thread < slabs) zones[thread * capacity + capacity - 1] = 0;

    uint element = start + thread * 4;
    uint4 slots;
    [ForceUnroll] for (uint part = 0; part < 4; part++) {
        uint row = min(element + part, end - 1);
        Span across = push.x.windows(push.input_columns.split(row));
        uint slot = first_zone(row, is_held) + zone_along(push.x, across) - origin;
        slots[part] = all(bool2(is_held, across.count > 0)) ? slot : capacity - 1;
    }
    GroupMemoryBarrierWithGroupSync();

    if (element >= end) return;
    Elements target = { result, result_format };
    uint result_count = push.outer * plane_size;
    if (element + (slabs - 1) * slab_size + 4 <= result_count) {
        [unroll] for (uint slab = 0; slab < slabs; slab++)
            target.store(element + slab * slab_size, 4, read(slab, slots));
    } else {
        [loop] for (uint slab = 0; slab < slabs; slab++)
            target.store_four(element + slab * slab_size, read(slab, slots), 0, result_count);
    }
}

float4 read(uint slab, uint4 slots) {
    float4 values;
    [ForceUnroll] for (uint part = 0; part < 4; part++) values[part] = zones[slab * capacity + slots[part]];
    return values;
}
