// The scan for any device. A thread keeps the scores of one block with two pairs in registers.
#include "scan.slangh"

[buffer("f16", "")] [shape("padded_pairs, padded_dim")] RWByteAddressBuffer rounded_pairs;

static const uint OWN_PAIRS = 2, GROUP_PAIRS = OWN_PAIRS * THREADS / TILE_BLOCKS;

static float scores[OWN_PAIRS][BLOCK_ROWS];

uint row_of(uint line) { return line; }

uint own_pair(uint first_pair, uint thread) { return first_pair + thread / TILE_BLOCKS * OWN_PAIRS; }

// The blocks take their rows in different orders, so that their threads read different banks.
uint own_line(uint row, uint thread) {
    return thread % TILE_BLOCKS * BLOCK_ROWS + (row + thread % TILE_BLOCKS) % BLOCK_ROWS;
}

float2x4 unpacked(uint4 words) {
    return float2x4(
        float4(unpack_f16x2(words.x), unpack_f16x2(words.y)), float4(unpack_f16x2(words.z), unpack_f16x2(words.w)));
}

void start_scores() { scores = {}; }

void add_products(Tile tile, uint first_pair, uint first_column, uint thread) {
    uint pair = own_pair(first_pair, thread);
    for (uint quad = 0; pair < tile.end_pair && quad < SLICE_QUADS; quad++) {
        float2x4 pairs[OWN_PAIRS];
        [ForceUnroll] for (uint each = 0; each < OWN_PAIRS; each++) {
            uint element = (pair + each) * push.padded_dim + first_column + 8 * quad;
            pairs[each] = unpacked(load_u32x4(rounded_pairs, element / 2));
        }
        [ForceUnroll] for (uint row = 0; row < BLOCK_ROWS; row++) {
            float2x4 values = unpacked(lines[own_line(row, thread) * PITCH + quad]);
            [ForceUnroll] for (uint each = 0; each < OWN_PAIRS; each++)
                scores[each][row] += dot(values[0], pairs[each][0]) + dot(values[1], pairs[each][1]);
        }
    }
}

void write_keys(Tile tile, uint first_pair, uint thread) {
    [ForceUnroll] for (uint each = 0; each < OWN_PAIRS; each++) {
        float lowest = OMITTED;
        [ForceUnroll] for (uint row = 0; row < BLOCK_ROWS; row++)
            lowest = min(lowest, scores[each][row] + biases[own_line(row, thread)]);
        tile.write_key(own_pair(first_pair, thread) + each, thread % TILE_BLOCKS, lowest);
    }
}

[kernel_name("vq_index_scan")] [domain("ml")] [variant("portable")] [status("internal")]
[work(SCAN_WORK)] [grid("fold(tiles * splits * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { scan(workgroup, thread); }
