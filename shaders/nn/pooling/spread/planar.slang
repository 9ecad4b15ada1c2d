// The backward of average pooling over planes [outer, height, width] with large windows that barely overlap.
//
// Along an axis, the inputs fall into runs that lie in one window or in two: cell 2o is window o alone, and
// cell 2o + 1 is shared with the next. The gradient is constant over a cell, so a workgroup computes the cells under
// a range of the result into shared memory, and copies them out. Finding an input's cell costs more than that,
// so it takes the same range of each slab of whole planes.
import attributes;
import "../common/elements";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 256;
[SpecializationConstant] const uint slabs = 1;
// More than the cells in the rows that a range touches. The last is for inputs that lie in no window.
[SpecializationConstant] const uint capacity = 32;

groupshared float cells[slabs * capacity];

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "outer * y_outputs * x_outputs")] RWByteAddressBuffer source;
[buffer("f32|f16|bf16", "outer * y_inputs * x_inputs")] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint slab_planes;  // their elements are whole vectors, unless there is one slab
    float divisor_override;
    FastDivisor input_rows;
    FastDivisor input_columns;
    FastDivisor cell_rows;
    FastDivisor cell_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

// An input that lies in no window is given a cell beside it.
uint cell_along(FastAxis axis, Span windows) {
    return min(windows.first + max(windows.end(), 1) - 1, 2 * axis.outputs - 2);
}

// The first cell of the row that a row of inputs lies in, counting both over all planes.
uint first_cell(uint row, out bool is_held) {
    Span down = push.y.windows(push.input_rows.split(row));
    is_held = down.count > 0;
    return (row * push.cell_rows.value + cell_along(push.y, down)) * push.cell_columns.value;
}

void compute_cell(uint cell, uint slot) {
    uint x = push.cell_columns.split(cell), y = push.cell_rows.split(cell), plane = cell;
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
    [unroll] for (uint slab = 0; slab < slabs; slab++) cells[slab * capacity + slot] = sums[slab];
}

[kernel_name("avg_pool_spread_planar_backward")] [domain("nn")] [status("internal")] [tune_family("pool_spread")]
[grid("fold(ceil_div(slab_planes * y_inputs * x_inputs, 4))")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint plane_size = push.y.inputs * push.x.inputs, slab_size = push.slab_planes * plane_size;
    uint start = folded_group(group, group_size) * group_size * 4, end = min(start + group_size * 4, slab_size);
    if (start >= end) return;
    bool is_held;
    uint origin = first_cell(push.input_columns.divide(start), is_held);
    uint count = first_cell(push.input_columns.divide(end - 1), is_held) + push.cell_columns.value - origin;
    for (uint slot = thread; slot < count; slot += group_size) compute_cell(origin + slot, slot);
    if (thread < slabs) cells[thread * capacity + capacity - 1] = 0;

    uint element = start + thread * 4;
    uint4 slots;
    [ForceUnroll] for (uint part = 0; part < 4; part++) {
        uint row = min(element + part, end - 1);
        Span across = push.x.windows(push.input_columns.split(row));
        uint slot = first_cell(row, is_held) + cell_along(push.x, across) - origin;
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
    [ForceUnroll] for (uint part = 0; part < 4; part++) values[part] = cells[slab * capacity + slots[part]];
    return values;
}
