// The backward of max pooling over planes [outer, height, width] whose windows overlap a lot.
//
// A workgroup holds a band of input rows in shared memory, and each window that reaches the band adds
// its gradient to the cell that its index names. So a window costs the same whatever its size. Float sums
// would depend on their order, so these are integers: a first round finds each cell's largest term, and
// the last bit of that is the cell's unit. The host keeps a cell within 128 terms, which cannot overflow.
import attributes;
import "../common/elements";
import "../common/grid";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 128;
// Vectors of four windows, and of four cells, for each thread.
[SpecializationConstant] const uint loads = 4;
[SpecializationConstant] const uint stores = 4;
// Elements to an access. It divides `source_count`.
[SpecializationConstant] const uint load_width = 4;

static const uint CELLS = group_size * stores * 4, NO_CELL = 0xffffffff;
static const uint NAN_BITS = 0x7fc00000, FRACTION_BITS = 23, NOT_FINITE = 255;

// The bits of each cell's largest term, with the sign moved last so that they order by magnitude.
groupshared uint largest[CELLS];
// In units. Where the largest term is not finite, it counts the other such terms instead.
groupshared int sums[CELLS];

struct PushConstants {
    [buffer("f32|f16|bf16", "source_count")] uint source_index;
    [buffer("i32", "source_count")] uint indices_index;
    [buffer("f32|f16|bf16", "planes * y_inputs * x_inputs")] uint result_index;
    uint source_count;
    uint planes;
    uint band_rows;
    FastDivisor bands;  // in a plane
    FastDivisor output_columns;
    FastDivisor input_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint by_magnitude(float value) { return asuint(value) << 1 | asuint(value) >> 31; }
float from_magnitude(uint key) { return asfloat(key >> 1 | key << 31); }
uint exponent_of(uint key) { return max(key >> FRACTION_BITS + 1, 1); }

int to_units(float term, uint key) {
    uint own = by_magnitude(term), exponent = exponent_of(own);
    if (exponent_of(key) == NOT_FINITE) return int(exponent == NOT_FINITE && own != key);
    uint significand = (own >> 1) - (exponent - 1 << FRACTION_BITS), shift = min(exponent_of(key) - exponent, 31);
    int units = int(significand + (1u << shift >> 1) >> shift);
    return (own & 1) == 1 ? -units : units;
}

float from_units(int sum, uint key) {
    if (exponent_of(key) == NOT_FINITE) return sum == 0 ? from_magnitude(key) : asfloat(NAN_BITS);
    // The unit itself may be a denormal, which a driver can flush.
    float scaled = sum == 0 ? 0 : asfloat(asuint(float(sum)) - (FRACTION_BITS << FRACTION_BITS));
    return scaled * asfloat(exponent_of(key) << FRACTION_BITS);
}

// A workgroup's rows of one plane, and the windows that reach them.
struct Band {
    Span rows;
    Span results;  // the first is in the cell `first & 3`
    Span windows;  // counted over all planes
    uint plane_windows;  // those of earlier planes

    static Band of(uint number) {
        uint plane = number, first_row = push.bands.split(plane) * push.band_rows;
        uint end_row = min(first_row + push.band_rows, push.y.inputs);
        Span last = push.y.windows(end_row - 1);
        uint end_output = min(last.first + last.count, push.y.outputs);
        uint first_output = min(push.y.windows(first_row).first, end_output);
        Band band;
        band.rows = { first_row, end_row - first_row };
        band.results = { (plane * push.y.inputs + first_row) * push.x.inputs, band.rows.count * push.x.inputs };
        band.plane_windows = plane * push.y.outputs * push.x.outputs;
        band.windows.first = band.plane_windows + first_output * push.x.outputs;
        band.windows.count = (end_output - first_output) * push.x.outputs;
        return band;
    }

    uint cell_of(uint window, uint index) {
        uint output_y = window - plane_windows, output_x = push.output_columns.split(output_y);
        // The division may fail for a negative index, but no row and column that are held can add up to one.
        uint row = index, column = push.input_columns.split(row);
        bool2 is_held = bool2(push.y.taps(output_y).holds(row), push.x.taps(output_x).holds(column));
        bool4 counts = bool4(is_held, windows.holds(window), rows.holds(row));
        return all(counts) ? (results.first & 3) + index - rows.first * push.x.inputs : NO_CELL;
    }
}

// Four successive windows.
struct Terms {
    uint4 cells;  // their indices, until `aim`
    float4 values;

    static Terms fetch(Band band, uint first) {
        Elements gradient = { storage_buffers[push.source_index], source_format };
        Elements indices = { storage_buffers[push.indices_index], WORD };
        Terms terms;
        [unroll] for (uint access = 0; access < 4; access += load_width) {
            // Clamping keeps the loads in flight together.
            uint end = min(band.windows.first + band.windows.count, push.source_count - load_width);
            uint element = min(first + access, end) / load_width * load_width;
            uint4 cells = indices.fetch(element, load_width);
            float4 values = gradient.decode(gradient.fetch(element, load_width), element, load_width);
            [unroll] for (uint part = 0; part < load_width; part++) {
                terms.cells[access + part] = cells[part];
                terms.values[access + part] = values[part];
            }
        }
        return terms;
    }

    // Neighbours mostly name the same cell, and then make one term.
    [mutating]
    void aim(Band band, uint first) {
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            cells[part] = band.cell_of(first + part, cells[part]);
            [ForceUnroll] for (uint earlier = 0; earlier < 3; earlier++) {
                bool joins = earlier < part && cells[earlier] == cells[part];
                values[earlier] = joins ? values[earlier] + values[part] : values[earlier];
                cells[part] = joins ? NO_CELL : cells[part];
            }
        }
    }
}

[kernel_name("max_pool_scattered_backward")] [domain("nn")] [status("internal")] [tune_family("pool_shared_tile")]
[grid("min(planes * bands_value, 512) * group_size, ceil_div(planes * bands_value, 512)")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    if (group_number(group) >= push.planes * push.bands.value) return;
    Band band = Band.of(group_number(group));
    uint first_window = (band.windows.first & ~3) + 4 * thread;
    Terms terms[loads];
    [unroll] for (uint load = 0; load < loads; load++)
        terms[load] = Terms.fetch(band, first_window + 4 * load * group_size);
    [unroll] for (uint store = 0; store < 4 * stores; store++)
        largest[store * group_size + thread] = sums[store * group_size + thread] = 0;
    GroupMemoryBarrierWithGroupSync();

    [unroll] for (uint load = 0; load < loads; load++) {
        terms[load].aim(band, first_window + 4 * load * group_size);
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            uint cell = terms[load].cells[part];
            if (cell != NO_CELL) InterlockedMax(largest[cell], by_magnitude(terms[load].values[part]));
        }
    }
    GroupMemoryBarrierWithGroupSync();

    [unroll] for (uint load = 0; load < loads; load++)
    [ForceUnroll] for (uint part = 0; part < 4; part++) {
        uint cell = terms[load].cells[part];
        if (cell != NO_CELL) InterlockedAdd(sums[cell], to_units(terms[load].values[part], largest[cell]));
    }
    GroupMemoryBarrierWithGroupSync();

    Elements result = { storage_buffers[push.result_index], result_format };
    uint start = band.results.first;
    [unroll] for (uint store = 0; store < stores; store++) {
        uint cell = (store * group_size + thread) * 4;
        float4 values;
        [ForceUnroll] for (uint part = 0; part < 4; part++)
            values[part] = from_units(sums[cell + part], largest[cell + part]);
        result.store_four((start & ~3) + cell, values, start, start + band.results.count);
    }
}
