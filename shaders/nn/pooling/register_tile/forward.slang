// Forward pooling with a small fixed window, a tile of results to a thread.
#define INDICES_COUNT "result_count"
#include "tile.slangh"

static const uint RESULTS = tile_rows * COLUMNS * lanes;

int3 output_of(Tile tile, uint index) {
    return tile.corner + int3(index / lanes % COLUMNS, index / lanes / COLUMNS, 0);
}

bool is_stored(int3 output) { return all(uint2(output.xy) < uint2(push.result_size[2], push.result_size[1])); }

// Rare, so the loop stays rolled. MAX only needs the signs of its zeros, which take fewer registers.
void settle(uint operation, inout Results results, inout Results positions, Elements source, Tile tile) {
    uint2 left = 0, negative = 0;  // a bit for each result; the host keeps a tile within 64
    [unroll] for (uint index = 0; index < RESULTS; index++) {
        bool matters = operation == MAX || is_stored(output_of(tile, index));
        left[index / 32] |= uint(all(bool2(matters, is_unsettled(operation, results.values[index])))) << index % 32;
    }
    while (any(left != 0)) {
        uint own = left.x != 0 ? firstbitlow(left.x) : 32 + firstbitlow(left.y);
        uint2 bit = select(bool2(own < 32, own >= 32), 1u << own % 32, 0u);
        left ^= bit;
        int3 size = int3(push.source_size[2], push.source_size[1], push.source_size[0]);
        int3 start = output_of(tile, own) * int3(stride_x, stride_y, stride_z) - int3(padding_x, padding_y, padding_z);
        uint3 taps = min(start + int3(kernel_x, kernel_y, kernel_z), size) - max(start, 0);
        uint origin = tile.source_element(0) + own % lanes, corner = tile.position(push.source_size, max(start, 0));
        Box window = { origin, tile.inner(), corner, taps, uint2(size.x, size.x * size.y) };
        float value = 0;
        [unroll] for (uint index = 0; index < RESULTS; index++)
            if (operation == FIRST_MAX && index == own) value = results.values[index];
        float position = asfloat(window.settle(source, value));
        if (operation == MAX && asuint(value) != 0) negative |= bit;
        if (operation == MAX) continue;
        [unroll] for (uint index = 0; index < RESULTS; index++) {
            results.values[index] = select(index == own, value, results.values[index]);
            positions.values[index] = select(index == own, position, positions.values[index]);
        }
    }
    [unroll] for (uint index = 0; index < RESULTS; index++)
        results.values[index] = asfloat(asuint(results.values[index]) | negative[index / 32] >> index % 32 << 31);
}

// The windows of a tile, reduced. Rows and columns may first be joined in pairs, which overlapping windows share.
struct Windows {
    Partial partials[RESULTS];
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
                bool used = false;
                int position = tile.position(push.source_size, tile.patch + int3(column, row, slice));
                Partial tap = Partial.of_bits(operation, bits[part], position, true);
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

    static Results compute(uint operation, Tile tile, inout Results positions) {
        Elements source = { storage_buffers[push.source_index], source_format, operation != SUM };
        Windows windows;
        windows.least_bits = 0;
        [unroll] for (uint index = 0; index < RESULTS; index++) windows.partials[index] = Partial.empty(operation);
        [unroll] for (uint slice = 0; slice < patch_slices; slice++) {
            Patch patch = Patch.fetch(source, tile, slice, operation == SUM ? 0 : source.lowest());
            [unroll] for (uint row = 0; row < patch_rows; row++)
                windows.add_row(operation, source, tile, patch, slice, row);
        }

        Results results;
        bool is_finite = true;
        [unroll] for (uint index = 0; index < RESULTS; index++) {
            int3 output = output_of(tile, index);
            float value = windows.partials[index].value(operation);
            if (operation == SUM)
                value *= tile.weight(0, output.z) * tile.weight(1, output.y) * tile.weight(2, output.x);
            results.values[index] = value;
            positions.values[index] = asfloat(windows.partials[index].winner());
            is_finite &= any(bool2(is_finite_tap(value), !is_stored(output)));
        }
        bool met_negative_zero = shows_negative_zero(windows.least_bits);
        if (STAGED_SOURCE && operation != SUM) met_negative_zero = staged_bits(spare_entry()) != 0;
        if (operation != SUM && (met_negative_zero || (operation == FIRST_MAX && !is_finite)))
            settle(operation, results, positions, source, tile);
        return results;
    }
}

REGISTER_TILE("avg_pool_register_tile")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Forward>(SUM, group, thread); }

REGISTER_TILE("max_pool_register_tile")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Forward>(MAX, group, thread); }

REGISTER_TILE("argmax_pool_register_tile")
void with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Forward>(FIRST_MAX, group, thread); }
