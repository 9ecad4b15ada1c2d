// The matrix product for any device and dtype. A workgroup takes one tile.
#include "operands.slangh"

void multiply<T : ITerm, let SIDE : uint, let THREADS : uint>(uint group, uint thread) {
    if (group >= push.groups) return;
    let piece = Piece(push.first_group + group, uint2(SIDE), TILE_BAND);
    let tile = Tile<T, SIDE, THREADS>.product(
        Factor<T, true>(piece.lefts), Factor<T, false>(piece.rights), piece.corner, piece.lefts.steps, thread);
    [ForceUnroll] for (uint i = 0; i < tile.ROWS; i++)
        [ForceUnroll] for (uint j = 0; j < tile.COLUMNS; j += 4) {
            let sums = vector<T, 4>(tile.sums[i][j], tile.sums[i][j + 1], tile.sums[i][j + 2], tile.sums[i][j + 3]);
            piece.store(tile.row(i), tile.column(j), encoded(sums));
        }
}

// `per_byte` multiplications take no longer than moving a byte.
#define ENTRY(name, T, side, threads, per_byte) \
    [kernel_name("array_matmul")] [variant("tiled_" #side)] [dtype(#name)] [domain("ops")] [status("internal")] \
    [grid("fold(groups * " #threads ")")] [work("groups * " #side " * " #side " * (part_steps / " #per_byte " + 8)")] \
    [shader("compute")] [numthreads(threads, 1, 1)] \
    void tiled_##side##_##name(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { \
        multiply<T, side, threads>(folded_group(group, threads), thread); \
    }

ENTRY(f32, float, 128, 128, 4)
ENTRY(f32, float, 64, 128, 4)
ENTRY(f64, double, 64, 256, 1)
ENTRY(i32, uint, 64, 128, 2)
ENTRY(i64, uint64_t, 64, 256, 1)
