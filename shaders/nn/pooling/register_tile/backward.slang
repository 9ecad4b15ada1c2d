// Backward pooling with a small fixed window, a tile of the input's gradient to a thread.
#define INDICES_COUNT "source_count"
#include "tile.slangh"

// Spreads a row of windows evenly over the inputs that they hold.
void spread_row(inout Results results, Elements gradient, Tile tile, Patch patch, uint slice, uint row) {
    float across[COLUMNS * lanes];
    [unroll] for (uint index = 0; index < COLUMNS * lanes; index++) across[index] = 0;
    [unroll] for (uint access = 0; access < patch_accesses; access++) {
        float4 values = patch.decode(gradient, tile, slice, row, access);
        [unroll] for (uint part = 0; part < load_width; part++)
        [unroll] for (uint target = 0; target < COLUMNS; target++) {
            uint column = column_of(access, part);
            if (tile.column_feeds(column, target))
                across[target * lanes + lane_of(part)] += values[part] * tile.weight(2, tile.patch.x + column);
        }
    }
    float weight = tile.weight(0, tile.patch.z + slice) * tile.weight(1, tile.patch.y + row);
    [unroll] for (uint down = 0; down < tile_rows; down++)
    [unroll] for (uint index = 0; index < COLUMNS * lanes; index++)
        if (tile.row_feeds(row, down)) results.values[down * COLUMNS * lanes + index] += across[index] * weight;
}

// Gives each window of a row to the input that it holds and that its index names.
void route_row(inout Results results, Elements gradient, Tile tile, Patch patch, Patch winners, uint slice, uint row) {
    [unroll] for (uint access = 0; access < patch_accesses; access++) {
        float4 values = patch.decode(gradient, tile, slice, row, access);
        [unroll] for (uint part = 0; part < load_width; part++)
        [unroll] for (uint target = 0; target < COLUMNS; target++) {
            if (!tile.column_feeds(column_of(access, part), target)) continue;
            int winner = int(winners.words[row * patch_accesses + access][part]);
            [unroll] for (uint down = 0; down < tile_rows; down++) {
                int position = tile.position(push.result_size, tile.corner + int3(target, down, 0));
                if (tile.row_feeds(row, down) && winner == position)
                    results[down, target, lane_of(part)] += values[part];
            }
        }
    }
}

struct Backward : IDirection {
    static const bool BACKWARD = true;

    static Results compute(uint operation, Tile tile, inout Results positions) {
        Elements gradient = { storage_buffers[push.source_index], source_format };
        Elements indices = { storage_buffers[push.indices_index], WORD };
        Results results;
        [unroll] for (uint index = 0; index < tile_rows * COLUMNS * lanes; index++) results.values[index] = 0;
        [unroll] for (uint slice = 0; slice < patch_slices; slice++) {
            Patch patch = Patch.fetch(gradient, tile, slice, 0), winners;
            if (operation == ARGMAX) winners = Patch.fetch(indices, tile, slice, 0);
            [unroll] for (uint row = 0; row < patch_rows; row++) {
                if (operation == SUM) spread_row(results, gradient, tile, patch, slice, row);
                else route_row(results, gradient, tile, patch, winners, slice, row);
            }
        }
        return results;
    }
}

REGISTER_TILE("avg_pool_register_tile_backward")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Backward>(SUM, group, thread); }

REGISTER_TILE("max_pool_register_tile_backward")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool<Backward>(ARGMAX, group, thread); }
