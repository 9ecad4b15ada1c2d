// A scalar quantizer's codes. A row is mean + scale * (levels @ rotation), with one level for each column.
//
// The products are added in a fixed order, so a row's code and its decoded values do not depend on the other rows.
// Each kernel takes `rows` rows from `first_row` on.
import attributes;
import code_fields;
import products;
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("all_rows, code_dim")] uint x_index;
    [buffer("f32", "")] [shape("code_dim")] uint mean_index;
    [buffer("f32", "")] [shape("code_dim, code_dim")] uint rotation_index;
    [buffer("f32", "")] [shape("code_dim, rows")] [overwrites] uint rotated_index;
    [buffer("u32", "")] [shape("rows")] uint spoiled_index;  // starts as zeros
    [buffer("u8", "")] [shape("all_rows, 4 + ceil_div(code_dim * bits, 8)")] uint codes_index;
    [buffer("f32", "")] [shape("code_dim")] uint absent_index;
    [buffer("f32", "(first_result + rows) * code_dim")] uint result_index;
    uint first_row;
    uint first_result;
    uint rows;
    uint all_rows;
    uint code_dim;
    [bounds("1", "8")] uint bits;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint SIDE = 64, THREADS = 128;
typealias Sums = Tile<float, SIDE, THREADS>;
// The bits of 2^118. Smaller values leave room for the length of a row of 4,096, and for its levels.
static const uint TOO_LARGE = 245u << 23, MAGNITUDE = 0x7fffffff;

uint first_byte(uint row) { return (push.first_row + row) * (SCALE_BYTES + (push.code_dim * push.bits + 7) / 8); }

// The first row and the first column of a workgroup's tile.
uint2 corner_of(uint3 group) {
    uint tile = folded_group(group, THREADS), across = (push.code_dim + SIDE - 1) / SIDE;
    return SIDE * uint2(tile / across, tile % across);
}

struct Rotation<let BY_ROWS : bool> : IFactor<float> {
    override bool runs_along_steps() { return BY_ROWS; }

    float at(uint line, uint step) {
        uint element = BY_ROWS ? line * push.code_dim + step : step * push.code_dim + line;
        return max(line, step) < push.code_dim ? load_f32(storage_buffers[push.rotation_index], element) : 0;
    }
}

// Notes in `spoiled` the rows that have a value which is not finite, or too large.
struct CentredRows : IFactor<float> {
    float at(uint row, uint column) {
        if (row >= push.rows || column >= push.code_dim) return 0;
        uint value = load_u32(storage_buffers[push.x_index], (push.first_row + row) * push.code_dim + column);
        if ((value & MAGNITUDE) < TOO_LARGE) return asfloat(value) - load_f32(storage_buffers[push.mean_index], column);
        storage_buffers[push.spoiled_index].InterlockedOr(4 * row, 1);
        return 0;
    }
}

// The result is transposed, so that the threads of `vq_scalar_encode` read neighbouring values.
[kernel_name("vq_scalar_rotate")] [domain("ml")] [status("internal")]
[work("rows * code_dim * code_dim")] [grid("fold(ceil_div(rows, 64) * ceil_div(code_dim, 64) * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void rotate(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint2 corner = corner_of(group);
    if (corner.x >= push.rows) return;
    let rotated = storage_buffers[push.rotated_index];
    let tile = Sums.product(Rotation<true>(), CentredRows(), corner.yx, push.code_dim, thread);
    [ForceUnroll] for (uint i = 0; i < Sums.ROWS; i++)
        [ForceUnroll] for (uint j = 0; j < Sums.COLUMNS; j++)
            if (tile.row(i) < push.code_dim && tile.column(j) < push.rows)
                store_f32(rotated, tile.row(i) * push.rows + tile.column(j), tile.sums[i][j]);
}

// Adds fields to a row of codes that starts as zeros. Its first and last word may be shared with other rows.
struct FieldWriter {
    uint word;
    uint filled;
    uint pending;

    void flush() { storage_buffers[push.codes_index].InterlockedOr(4 * word, pending); }

    [mutating]
    void write(uint field, uint bits) {
        pending |= field << filled;
        filled += bits;
        if (filled < 32) return;
        flush();
        word++;
        filled -= 32;
        pending = filled > 0 ? field >> (bits - filled) : 0;
    }
}

float rotated(uint row, uint column) { return load_f32(storage_buffers[push.rotated_index], column * push.rows + row); }

float4 nearest_levels(float4 values) {
    return clamp(floor(values) + 0.5, -highest_level(push.bits), highest_level(push.bits));
}

static const uint TRIAL_QUADS = 4;

// The gain by which a row's values come nearest to levels, and the scale that then fits those levels best.
// The values are taken times `unit`, after which `largest` is their greatest magnitude.
float2 best_gain(uint row, float unit, float largest) {
    // The first gain takes the largest value to the highest level. The others clip more and more, for finer steps,
    // and the fewer the bits, the more that pays.
    float widest = 0.9 * pow(0.72, float(push.bits - 1)) / (4 * TRIAL_QUADS - 1);
    float4 gains[TRIAL_QUADS], errors[TRIAL_QUADS] = {}, products[TRIAL_QUADS] = {}, squares[TRIAL_QUADS] = {};
    [ForceUnroll] for (uint quad = 0; quad < TRIAL_QUADS; quad++)
        gains[quad] = highest_level(push.bits) / (largest * (1 - widest * (4 * quad + float4(0, 1, 2, 3))));
    for (uint column = 0; column < push.code_dim; column++) {
        float value = rotated(row, column) * unit;
        [ForceUnroll] for (uint quad = 0; quad < TRIAL_QUADS; quad++) {
            float4 levels = nearest_levels(value * gains[quad]), error = value * gains[quad] - levels;
            errors[quad] += error * error;
            products[quad] += error * levels;
            squares[quad] += levels * levels;
        }
    }
    float2 best = 0;
    float least = 0;
    [ForceUnroll] for (uint trial = 0; trial < 4 * TRIAL_QUADS; trial++) {
        float gain = gains[trial / 4][trial % 4], product = products[trial / 4][trial % 4];
        float stretch = product / squares[trial / 4][trial % 4];
        float left = (errors[trial / 4][trial % 4] - stretch * product) / (gain * gain);
        if (trial == 0 || left < least) {
            least = left;
            best = float2(gain, (1 + stretch) / gain);
        }
    }
    return best;
}

// A thread for each row. A spoiled row gets a scale with every bit set.
[kernel_name("vq_scalar_encode")] [domain("ml")] [status("internal")]
[work("64 * rows * code_dim")] [grid("fold(rows)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void encode(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id), largest = 0;
    if (row >= push.rows) return;
    for (uint column = 0; column < push.code_dim; column++)
        largest = max(largest, asuint(rotated(row, column)) & MAGNITUDE);
    uint exponent = largest >> 23;
    bool is_spoiled = load_u32(storage_buffers[push.spoiled_index], row) != 0 || exponent > 253;
    var writer = FieldWriter(first_byte(row) / 4, first_byte(row) % 4 * 8, 0);
    if (is_spoiled || exponent == 0) {
        writer.write(is_spoiled ? ~0u : 0, 32);
    } else {
        float unit = asfloat((254 - exponent) << 23);
        float2 best = best_gain(row, unit, asfloat(largest) * unit);
        writer.write(asuint(best.y * asfloat(exponent << 23)), 32);
        for (uint column = 0; column < push.code_dim; column++) {
            float level = nearest_levels(rotated(row, column) * unit * best.x).x;
            writer.write(uint(level + highest_level(push.bits)), push.bits);
        }
    }
    if (writer.filled > 0) writer.flush();
}

struct Levels : IFactor<float> {
    float at(uint row, uint column) {
        if (row >= push.rows || column >= push.code_dim) return 0;
        uint field = load_field(storage_buffers[push.codes_index], first_byte(row) + SCALE_BYTES, column, push.bits);
        return level_of(field, push.bits);
    }
}

// Writes `result` from its row `first_result` on. A row whose scale is not finite gets the values of `absent`.
[kernel_name("vq_scalar_decode")] [domain("ml")] [status("internal")]
[work("rows * code_dim * code_dim")] [grid("fold(ceil_div(rows, 64) * ceil_div(code_dim, 64) * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void decode(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint2 corner = corner_of(group);
    if (corner.x >= push.rows) return;
    let tile = Sums.product(Levels(), Rotation<false>(), corner, push.code_dim, thread);
    [ForceUnroll] for (uint i = 0; i < Sums.ROWS; i++) {
        uint row = tile.row(i);
        float scale = load_scale(storage_buffers[push.codes_index], first_byte(min(row, push.rows - 1)));
        [ForceUnroll] for (uint j = 0; j < Sums.COLUMNS; j++) {
            uint column = min(tile.column(j), push.code_dim - 1);
            float value = load_f32(storage_buffers[push.mean_index], column) + scale * tile.sums[i][j];
            uint word = is_finite(scale) ? asuint(value) : load_u32(storage_buffers[push.absent_index], column);
            if (row < push.rows && column == tile.column(j))
                store_u32(storage_buffers[push.result_index], (push.first_result + row) * push.code_dim + column, word);
        }
    }
}
