// Pooling with a small fixed window, forward and backward. Tensors are [outer, depth, height, width, inner].
//
// A thread loads a patch of the source into registers and computes a tile of the result from it,
// along rows first. The window and the tile are specialization constants, so every loop unrolls and
// every test of which tap feeds which result is decided by the driver. Sizes are not specialized.
import attributes;
import common.elements;
import common.reduction;
import common.window;
import storage;

[SpecializationConstant] const uint kernel_z = 1;
[SpecializationConstant] const uint kernel_y = 1;
[SpecializationConstant] const uint kernel_x = 1;
[SpecializationConstant] const uint stride_z = 1;
[SpecializationConstant] const uint stride_y = 1;
[SpecializationConstant] const uint stride_x = 1;
// Each is less than its kernel.
[SpecializationConstant] const uint padding_z = 0;
[SpecializationConstant] const uint padding_y = 0;
[SpecializationConstant] const uint padding_x = 0;
[SpecializationConstant] const bool volumetric = false;

// The results of one thread. In a backward, rows and columns are multiples of the strides.
[SpecializationConstant] const uint tile_rows = 1;
[SpecializationConstant] const uint tile_columns = 1;
// Elements to an access: consecutive channels if `interleaved`, otherwise consecutive columns.
[SpecializationConstant] const bool interleaved = false;
[SpecializationConstant] const uint load_width = 1;
[SpecializationConstant] const uint store_width = 1;
// The patch that covers a tile, and where it starts before the tile's own origin in the source.
// Its columns are whole accesses. They size arrays, so the host works them out.
[SpecializationConstant] const uint patch_slices = 1;
[SpecializationConstant] const uint patch_rows = 1;
[SpecializationConstant] const uint patch_accesses = 1;
[SpecializationConstant] const uint lead_rows = 0;
[SpecializationConstant] const uint lead_columns = 0;
// Rows of odd length start at an odd element by turns. Threads can then compute one column more
// than they own, and write the aligned pairs that start in their tile.
[SpecializationConstant] const uint spare_columns = 0;
[SpecializationConstant] const uint lanes = 1; // the channels of one thread
[SpecializationConstant] const uint group_size = 128;

static const uint COLUMNS = tile_columns + spare_columns;

struct PushConstants {
    [buffer("f32|f16|bf16", "source_count")] uint source_index;
    [buffer("i32", "min(source_count, result_count)")] uint indices_index;
    [buffer("f32|f16|bf16", "result_count")] uint result_index;
    uint source_count;
    uint result_count;
    uint threads;
    float divisor_override;
    uint source_size[3]; // depth, height, width
    uint result_size[3];
    uint padded_size[3];
    // A thread's number, from its innermost digit.
    FastDivisor lane_groups;
    FastDivisor tiles_across;
    FastDivisor tiles_down;
    FastDivisor slices;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// One thread's tile. Its patch starts at `patch`, which is negative in the padding.
struct Tile {
    bool backward;
    uint image;
    uint channel;
    int3 corner;
    int3 patch;

    static Tile of(uint thread, bool backward) {
        Tile tile;
        tile.backward = backward;
        tile.channel = interleaved ? push.lane_groups.split(thread) * lanes : 0;
        uint across = push.tiles_across.split(thread), down = push.tiles_down.split(thread);
        uint slice = volumetric ? push.slices.split(thread) : 0;
        tile.image = thread;
        tile.corner = int3(across * tile_columns, down * tile_rows, slice);
        if (backward) tile.patch = int3(across * (tile_columns / stride_x), down * (tile_rows / stride_y), (slice + padding_z) / stride_z + 1 - patch_slices);
        else tile.patch = tile.corner * int3(stride_x, stride_y, stride_z) - int3(0, 0, padding_z);
        tile.patch -= int3(lead_columns, lead_rows, 0);
        return tile;
    }

    // Whether a row, column or slice of the patch feeds one of the tile.
    bool feeds(uint source, uint result, uint kernel, uint stride, uint padding, uint lead) {
        return (backward ? result + padding - (source - lead) * stride : source - lead + padding - result * stride) < kernel;
    }
    bool row_feeds(uint source, uint result) { return feeds(source, result, kernel_y, stride_y, padding_y, lead_rows); }
    bool column_feeds(uint source, uint result) { return feeds(source, result, kernel_x, stride_x, padding_x, lead_columns); }

    bool has_source(int3 at) {
        bool in_depth = !volumetric || (uint(at.z) < push.source_size[0] && (!backward || feeds(at.z, corner.z, kernel_z, stride_z, padding_z, 0)));
        return all(bool3(in_depth, uint(at.y) < push.source_size[1], uint(at.x) < push.source_size[2]));
    }

    uint inner() { return interleaved ? push.lane_groups.value * lanes : 1; }
    int position(uint size[3], int3 at) { return (at.z * size[1] + at.y) * size[2] + at.x; }
    uint element(uint size[3], int position) { return (image * (volumetric ? size[0] : 1) * size[1] * size[2] + position) * inner() + channel; }
    uint source_element(int3 at) { return element(push.source_size, position(push.source_size, at)); }

    // One axis's factor in the divisor of the window at `output`.
    float counted(uint axis, int output) {
        uint inputs = backward ? push.result_size[axis] : push.source_size[axis];
        uint3 window = axis == 0 ? uint3(kernel_z, stride_z, padding_z) : axis == 1 ? uint3(kernel_y, stride_y, padding_y) : uint3(kernel_x, stride_x, padding_x);
        if (push.divisor_override != 0) return axis == 1 ? push.divisor_override : 1;
        return axis == 0 && !volumetric ? 1 : fixed_axis(inputs, 0, window.x, window.y, window.z, push.padded_size[axis]).counted(output);
    }
}

// The column of the patch, and the lane, of one element of an access.
uint column_of(uint access, uint part) { return interleaved ? access : access * load_width + part; }
uint lane_of(uint part) { return interleaved ? part : 0; }

struct Patch {
    uint4 words[patch_rows * patch_accesses];

    static Patch fetch(Elements source, Tile tile, uint slice, uint outside) {
        Patch patch;
        [unroll] for (uint row = 0; row < patch_rows; row++)
        [unroll] for (uint access = 0; access < patch_accesses; access++) {
            int3 at = tile.patch + int3(column_of(access, 0), row, slice);
            uint4 words = outside;
            if (tile.has_source(at)) words = source.fetch(tile.source_element(at), load_width);
            patch.words[row * patch_accesses + access] = words;
        }
        return patch;
    }

    float4 decode(Elements source, Tile tile, uint slice, uint row, uint access) {
        uint element = tile.source_element(tile.patch + int3(column_of(access, 0), row, slice));
        return source.decode(words[row * patch_accesses + access], element, load_width);
    }
}

struct Results {
    float values[tile_rows * COLUMNS * lanes];

    __subscript(uint row, uint column, uint lane) -> float {
        get { return values[(row * COLUMNS + column) * lanes + lane]; }
        set { values[(row * COLUMNS + column) * lanes + lane] = newValue; }
    }

    void store(Elements result, Tile tile) {
        uint width = push.result_size[2];
        [unroll] for (uint row = 0; row < tile_rows; row++) {
            if (tile.corner.y + row >= push.result_size[1]) continue;
            uint first = tile.element(push.result_size, tile.position(push.result_size, tile.corner + int3(0, row, 0)));
            if (spare_columns > 0) {
                store_unaligned(result, row, first, first + width - tile.corner.x, tile.corner.x == 0);
                continue;
            }
            [unroll] for (uint column = 0; column < tile_columns; column += interleaved ? 1 : store_width) {
                float4 group = 0;
                [unroll] for (uint part = 0; part < store_width; part++) group[part] = values[(row * COLUMNS + column) * lanes + part];
                if (tile.corner.x + column < width) result.store(first + column * tile.inner(), store_width, group);
            }
        }
    }

    void store_unaligned(Elements result, uint row, uint first, uint row_end, bool starts_row) {
        uint odd = first & 1;
        if (starts_row && odd == 1) result.store(first, 1, this[row, 0, 0]);
        [unroll] for (uint column = 0; column + 2 < COLUMNS; column += 2) {
            float3 three = float3(this[row, column, 0], this[row, column + 1, 0], this[row, column + 2, 0]);
            result.store_pair(first + column + odd, odd == 1 ? three.yz : three.xy, 0, row_end);
        }
    }
}

// Gives each result of +0 the sign of the first zero in its window. Rare, so its loops stay rolled.
void settle_zeros(inout Results results, Elements source, Tile tile) {
    uint2 zeros = 0, negative = 0; // a bit for each result; the host keeps a tile within 64
    [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++)
        zeros[index / 32] |= uint(asuint(results.values[index]) == 0) << index % 32;
    while (any(zeros != 0)) {
        uint index = zeros.x != 0 ? firstbitlow(zeros.x) : 32 + firstbitlow(zeros.y);
        uint2 bit = select(bool2(index < 32, index >= 32), 1u << index % 32, 0u);
        int3 output = tile.corner + int3(index / lanes % COLUMNS, index / lanes / COLUMNS, 0);
        int3 start = output * int3(stride_x, stride_y, stride_z) - int3(padding_x, padding_y, padding_z);
        uint bits = 1;
        [loop] for (uint tap = 0; tap < kernel_z * kernel_y * kernel_x && bits << 1 != 0; tap++) {
            int3 at = start + int3(tap % kernel_x, tap / kernel_x % kernel_y, tap / kernel_x / kernel_y);
            if (tile.has_source(at)) bits = asuint(source.load(tile.source_element(at) + index % lanes));
        }
        if (bits != 0) negative |= bit;
        zeros ^= bit;
    }
    [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++)
        results.values[index] = asfloat(asuint(results.values[index]) | negative[index / 32] >> index % 32 << 31);
}

void pool_forward(uint operation, uint thread) {
    if (thread >= push.threads) return;
    Tile tile = Tile.of(thread, false);
    Elements source = { storage_buffers[push.source_index], source_format };
    Partial partials[tile_rows * COLUMNS * lanes];
    [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++) partials[index] = Partial.empty(operation);
    int least_bits = 0;

    [unroll] for (uint slice = 0; slice < patch_slices; slice++) {
        Patch patch = Patch.fetch(source, tile, slice, operation == SUM ? 0 : source.lowest());
        [unroll] for (uint row = 0; row < patch_rows; row++) {
            Partial across[COLUMNS * lanes];
            [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) across[index] = Partial.empty(operation);
            [unroll] for (uint access = 0; access < patch_accesses; access++) {
                float4 values = patch.decode(source, tile, slice, row, access);
                bool real = tile.has_source(tile.patch + int3(column_of(access, 0), row, slice));
                [unroll] for (uint part = 0; part < load_width; part++) {
                    uint column = column_of(access, part);
                    int position = tile.position(push.source_size, tile.patch + int3(column, row, slice));
                    Partial tap = Partial.of(operation, values[part], position, real);
                    bool used = false;
                    [unroll] for (uint target = 0; target < COLUMNS; target++) {
                        if (!tile.column_feeds(column, target)) continue;
                        across[target * lanes + lane_of(part)].append(operation, tap);
                        used = true;
                    }
                    if (used) least_bits = min(least_bits, asint(values[part]));
                }
            }
            [unroll] for (uint target = 0; target < tile_rows; target++)
            [unroll] for (uint index = 0; index < COLUMNS * lanes; index++)
                if (tile.row_feeds(row, target)) partials[target * COLUMNS * lanes + index].append(operation, across[index]);
        }
    }

    Results results, positions;
    [unroll] for (uint row = 0; row < tile_rows; row++)
    [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) {
        Partial partial = partials[row * COLUMNS * lanes + index];
        float value = partial.value(operation);
        if (operation == SUM)
            value /= tile.counted(0, tile.corner.z) * tile.counted(1, tile.corner.y + row) * tile.counted(2, tile.corner.x + index / lanes);
        // Only a result beyond the edge has no position, and it is not stored.
        if (operation == ARGMAX) value = source.load(tile.element(push.source_size, max(partial.position, 0)) + index % lanes);
        results.values[row * COLUMNS * lanes + index] = value;
        positions.values[row * COLUMNS * lanes + index] = asfloat(partial.position);
    }
    if (operation == MAX && least_bits == NEGATIVE_ZERO) settle_zeros(results, source, tile);
    results.store({ storage_buffers[push.result_index], result_format }, tile);
    if (operation == ARGMAX) positions.store({ storage_buffers[push.indices_index], WORD }, tile);
}

void pool_backward(uint operation, uint thread) {
    if (thread >= push.threads) return;
    Tile tile = Tile.of(thread, true);
    Elements gradient = { storage_buffers[push.source_index], source_format };
    Elements indices = { storage_buffers[push.indices_index], WORD };
    Results results;
    [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++) results.values[index] = 0;

    [unroll] for (uint slice = 0; slice < patch_slices; slice++) {
        Patch patch = Patch.fetch(gradient, tile, slice, 0), winners;
        if (operation == ARGMAX) winners = Patch.fetch(indices, tile, slice, 0);
        [unroll] for (uint row = 0; row < patch_rows; row++) {
            float across[COLUMNS * lanes];
            [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) across[index] = 0;
            [unroll] for (uint access = 0; access < patch_accesses; access++) {
                float4 values = patch.decode(gradient, tile, slice, row, access);
                [unroll] for (uint part = 0; part < load_width; part++)
                [unroll] for (uint target = 0; target < COLUMNS; target++) {
                    uint column = column_of(access, part), lane = lane_of(part);
                    if (!tile.column_feeds(column, target)) continue;
                    if (operation == SUM) {
                        across[target * lanes + lane] += values[part] * (1.0 / tile.counted(2, tile.patch.x + column));
                        continue;
                    }
                    int winner = int(winners.words[row * patch_accesses + access][part]);
                    [unroll] for (uint down = 0; down < tile_rows; down++)
                        if (tile.row_feeds(row, down) && winner == tile.position(push.result_size, tile.corner + int3(target, down, 0)))
                            results[down, target, lane] += values[part];
                }
            }
            float weight = 1.0 / (tile.counted(0, tile.patch.z + slice) * tile.counted(1, tile.patch.y + row));
            [unroll] for (uint down = 0; down < tile_rows; down++)
            [unroll] for (uint index = 0; index < COLUMNS * lanes; index++)
                if (operation == SUM && tile.row_feeds(row, down)) results.values[down * COLUMNS * lanes + index] += across[index] * weight;
        }
    }
    results.store({ storage_buffers[push.result_index], result_format }, tile);
}

#define TILED(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_tiled")] \
    [grid("fold(threads)")] [shader("compute")] [numthreads(group_size, 1, 1)]

TILED("avg_pool_tiled")
void average(uint3 id : SV_DispatchThreadID) { pool_forward(SUM, folded_index(id)); }

TILED("max_pool_tiled")
void maximum(uint3 id : SV_DispatchThreadID) { pool_forward(MAX, folded_index(id)); }

TILED("argmax_pool_tiled")
void maximum_with_indices(uint3 id : SV_DispatchThreadID) { pool_forward(ARGMAX, folded_index(id)); }

TILED("avg_pool_tiled_backward")
void average_backward(uint3 id : SV_DispatchThreadID) { pool_backward(SUM, folded_index(id)); }

TILED("max_pool_tiled_backward")
void maximum_backward(uint3 id : SV_DispatchThreadID) { pool_backward(ARGMAX, folded_index(id)); }
