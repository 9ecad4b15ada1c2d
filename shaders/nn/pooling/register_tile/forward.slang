// Forward pooling with a small fixed window, a tile of results to a thread.
#define INDICES_COUNT "result_count"
#include "tile.slangh"

// Gives each result of +0 the sign of the first zero in its window. Rare, so its loops stay rolled.
void settle_zeros(inout Results results, Elements source, Tile tile) {
    uint2 zeros = 0, negative = 0;  // a bit for each result; the host keeps a tile within 64
    [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++)
        zeros[index / 32] |= uint(asuint(results.values[index]) == 0) << index % 32;
    while (any(zeros != 0)) {
        uint index = zeros.x != 0 ? firstbitlow(zeros.x) : 32 + firstbitlow(zeros.y);
        uint2 bit = select(bool2(index < 32, index >= 32), 1u << index % 32, 0u);
        int3 output = tile.corner + int3(index / lanes % COLUMNS, index / lanes / COLUMNS, 0);
        int3 start = output * int3(stride_x, stride_y, stride_z) - int3(padding_x, padding_y, padding_z);
        float value = -1;
        [loop] for (uint tap = 0; tap < kernel_z * kernel_y * kernel_x && !ties_with_zero(value); tap++) {
            int3 at = start + int3(tap % kernel_x, tap / kernel_x % kernel_y, tap / kernel_x / kernel_y);
            if (tile.has_source(at)) value = source.load(tile.source_element(at) + index % lanes);
        }
        if (asuint(value) != 0) negative |= bit;
        zeros ^= bit;
    }
    [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++)
        results.values[index] = asfloat(asuint(results.values[index]) | negative[index / 32] >> index % 32 << 31);
}

// The windows of a tile, reduced. Rows and columns may first be joined in pairs, which overlapping windows share.
struct Windows {
    Partial partials[tile_rows * COLUMNS * lanes];
    Partial above[COLUMNS * lanes];  // the row before, reduced across
    int least_bits;  // of any tap, which shows whether there was a -0

    [mutating]
    void add_row(uint operation, Elements source, Tile tile, Patch patch, uint slice, uint row) {
        Partial across[COLUMNS * lanes], left[lanes];
        [unroll] for (uint lane = 0; lane < lanes; lane++) left[lane] = Partial.empty(operation);
        [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) across[index] = Partial.empty(operation);
        [unroll] for (uint access = 0; access < patch_accesses; access++) {
            uint4 words = patch.words[row * patch_accesses + access];
            uint element = tile.patch_element(slice, row, column_of(access, 0));
            int4 bits = STAGED_SOURCE ? int4(words) : tap_bits(operation, source, words, element, load_width);
            int4 probes = zero_probes(source, words, element, load_width);
            [unroll] for (uint part = 0; part < load_width; part++) {
                uint column = column_of(access, part), lane = lane_of(part);
                uint tested = shifted_words > 0 ? column : column_of(access, 0);
                bool real = tile.has_source(tile.patch + int3(tested, row, slice)), used = false;
                int position = tile.position(push.source_size, tile.patch + int3(column, row, slice));
                Partial tap = Partial.of_bits(operation, bits[part], position, real);
                [unroll] for (uint target = 0; target < COLUMNS; target++) {
                    if (!tile.column_feeds(column, target)) continue;
                    bool is_paired = pairs_pay(kernel_x, stride_x) && tile.column_feeds(column ^ 1, target);
                    append_in_pairs(operation, across[target * lanes + lane], left[lane], tap, column, is_paired);
                    used = true;
                }
                left[lane] = tap;
                if (used) least_bits = min(least_bits, probes[part]);
            }
        }
        [unroll] for (uint down = 0; down < tile_rows; down++) {
            if (!tile.row_feeds(row, down)) continue;
            bool is_paired = pairs_pay(kernel_y, stride_y) && tile.row_feeds(row ^ 1, down);
            [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) {
                uint window = down * COLUMNS * lanes + index;
                append_in_pairs(operation, partials[window], above[index], across[index], row, is_paired);
            }
        }
        if (pairs_pay(kernel_y, stride_y)) above = across;
    }
}

// Direct tiles do without: some are so large that the driver would no longer unroll them.
bool pairs_pay(uint kernel, uint stride) { return STAGED_SOURCE && kernel > stride + 1; }

void append_in_pairs(uint operation, inout Partial window, Partial before, Partial tap, uint number, bool is_paired) {
    if (!is_paired) window.append(operation, tap);
    else if (number % 2 == 1) window.append(operation, before.followed_by(operation, tap));
}

struct Forward : IDirection {
    static const bool BACKWARD = false;

    static Results compute(uint operation, Tile tile) {
        Elements source = { storage_buffers[push.source_index], source_format, operation != SUM };
        Windows windows;
        windows.least_bits = 0;
        [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++)
            windows.partials[index] = Partial.empty(operation);
        [unroll] for (uint slice = 0; slice < patch_slices; slice++) {
            Patch patch = Patch.fetch(source, tile, slice, operation == SUM ? 0 : source.lowest());
            [unroll] for (uint row = 0; row < patch_rows; row++)
                windows.add_row(operation, source, tile, patch, slice, row);
        }

        Results results, positions;
        [unroll] for (uint row = 0; row < tile_rows; row++)
        [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) {
            Partial partial = windows.partials[row * COLUMNS * lanes + index];
            int3 output = tile.corner + int3(index / lanes, row, 0);
            float value = partial.value(operation);
            if (operation == SUM)
                value *= tile.weight(0, output.z) * tile.weight(1, output.y) * tile.weight(2, output.x);
            // Only a result beyond the edge has no position, and it is not stored.
            if (operation == ARGMAX)
                value = source.load(tile.element(push.source_size, max(partial.position, 0)) + index % lanes);
            results.values[row * COLUMNS * lanes + index] = value;
            positions.values[row * COLUMNS * lanes + index] = asfloat(partial.position);
        }
        bool met_negative_zero = STAGED_SOURCE ? has_negative_zero != 0 : shows_negative_zero(windows.least_bits);
        if (operation == MAX && met_negative_zero) settle_zeros(results, source, tile);
        if (operation == ARGMAX) positions.store({ storage_buffers[push.indices_index], WORD }, tile);
        return results;
    }
}

REGISTER_TILE("avg_pool_register_tile")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Forward>(SUM, group, thread); }

REGISTER_TILE("max_pool_register_tile")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Forward>(MAX, group, thread); }

REGISTER_TILE("argmax_pool_register_tile")
void with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Forward>(ARGMAX, group, thread); }
