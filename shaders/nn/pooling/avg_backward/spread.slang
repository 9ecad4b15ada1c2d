// The backward of average pooling over [outer, height, width, inner] with large windows that barely overlap.
//
// Along an axis, the inputs fall into runs that lie in one window or in two: cell 2o is window o
// alone, and cell 2o + 1 is shared with the next. The gradient is constant over a cell, so
// `avg_pool_cells_backward` computes it once, and `avg_pool_spread_backward` copies it out.
import attributes;
import "../common/elements";
import "../common/window";
import storage;

[SpecializationConstant] const bool interleaved = false;
// Whether four consecutive results are channels of one position, and so come from consecutive cells.
[SpecializationConstant] const bool whole_vectors = false;
[SpecializationConstant] const uint group_size = 256;
static const uint BATCH = 4;

// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "source_count")] RWByteAddressBuffer source;
[buffer("f32|f16|bf16", "result_count")] RWByteAddressBuffer result;

struct PushConstants {
    uint source_count;
    uint result_count;
    // A thread writes the same places in each slab of whole images, and so finds their cells once.
    uint slab_results;
    uint slab_cells;
    float divisor_override;
    FastDivisor inner;
    FastDivisor rows;  // of the result
    FastDivisor columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;

struct Place {
    uint image, y, x, channel;

    static Place of(uint element) {
        uint channel = interleaved ? push.inner.split(element) : 0;
        uint x = push.columns.split(element), y = push.rows.split(element);
        return { element, y, x, channel };
    }

    // The source element of the same image and channel.
    uint source_element(uint row, uint column, uint height, uint width) {
        return ((image * height + row) * width + column) * (interleaved ? push.inner.value : 1) + channel;
    }
}

[kernel_name("avg_pool_cells_backward")] [domain("nn")] [status("internal")] [tune_family("pool_spread")]
[grid("fold(result_count)")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void cells(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id);
    if (element >= push.result_count) return;
    Place cell = Place.of(element);
    float sum = 0;
    [ForceUnroll] for (uint down = 0; down < 2; down++)
    [ForceUnroll] for (uint across = 0; across < 2; across++) {
        uint y = (cell.y + down) / 2, x = (cell.x + across) / 2;
        uint window = cell.source_element(y, x, push.y.outputs, push.x.outputs);
        float gradient = Elements(source, source_format).load(window);
        float share = gradient * average_weight(push.divisor_override, push.y.counted(y) * push.x.counted(x));
        sum += down <= (cell.y & 1) && across <= (cell.x & 1) ? share : 0;
    }
    store_f32(result, element, sum);
}

static const uint NO_CELL = 0xffffffff;

uint cell_of(uint element) {
    Place input = Place.of(element);
    Span down = push.y.windows(input.y), across = push.x.windows(input.x);
    uint row = 2 * down.first + down.count - 1, column = 2 * across.first + across.count - 1;
    uint cell = input.source_element(row, column, 2 * push.y.outputs - 1, 2 * push.x.outputs - 1);
    return down.count == 0 || across.count == 0 ? NO_CELL : cell;
}

[kernel_name("avg_pool_spread_backward")] [domain("nn")] [status("internal")] [tune_family("pool_spread")]
[grid("fold(ceil_div(slab_results, 4))")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void spread(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id) * 4, parts = whole_vectors ? 1 : 4, width = whole_vectors ? 4 : 1;
    if (element >= push.slab_results) return;
    Elements cells = { source, source_format }, target = { result, result_format };
    uint4 own = 0;
    [ForceUnroll] for (uint part = 0; part < 4; part++)
        if (part < parts) own[part] = cell_of(element + part);

    for (uint first_cell = 0; element < push.result_count; first_cell += BATCH * push.slab_cells) {
        float4 values[BATCH];
        [ForceUnroll] for (uint slab = 0; slab < BATCH; slab++)
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            // Clamping, not branching, keeps all of these loads in flight together.
            uint cell = min(first_cell + slab * push.slab_cells + own[part], push.source_count - width);
            float4 found = part < parts ? cells.decode(cells.fetch(cell, width), cell, width) : 0;
            if (own[part] == NO_CELL) found = 0;
            if (!whole_vectors) values[slab][part] = found.x;
            else if (part == 0) values[slab] = found;
        }
        [ForceUnroll] for (uint slab = 0; slab < BATCH; slab++)
            target.store_four(element + slab * push.slab_results, values[slab], 0, push.result_count);
        element += BATCH * push.slab_results;
    }
}
