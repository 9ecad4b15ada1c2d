// For each of some clusters, which come with the heaviest first, finds the earlier one that it costs least to merge
// with. The cost is what the merge adds to the inertia, as in Ward's method.
//
// A dispatch takes the `tiles` tiles of clusters from `first_tile` on. It deals the earlier tiles into 16 parts, and
// offers the best of each: the cost's bits and the partner, or twice NONE, as for a cluster with no weight.
import attributes;
import "../common/quads";
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("count, code_dim")] uint means_index;
    [buffer("f32", "")] [shape("count")] uint weights_index;
    [buffer("u32", "")] [shape("16, count, 2")] uint offers_index;
    uint count;
    uint code_dim;
    uint first_tile;
    uint tiles;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 256, PARTS = 16, NONE = 0xffffffff;
// A thread has OWN x OWN pairs of two tiles, which lie SIDE apart.
static const uint TILE = 64, SIDE = 16, OWN = TILE / SIDE, SLICE_QUADS = THREADS / TILE;

groupshared float4 slices[2][SLICE_QUADS][TILE + 2];  // padded against bank conflicts
groupshared uint least_costs[TILE], partners[TILE];

float weight_of(uint cluster) { return load_f32(storage_buffers[push.weights_index], min(cluster, push.count - 1)); }

void measure(uint2 tiles, uint thread, out float4 squares[OWN]) {
    [ForceUnroll] for (uint own = 0; own < OWN; own++) squares[own] = 0;
    for (uint first = 0; first < quads_in(push.code_dim); first += SLICE_QUADS) {
        uint quads = min(quads_in(push.code_dim) - first, SLICE_QUADS);
        [ForceUnroll] for (uint side = 0; side < 2; side++) {
            uint cluster = min(tiles[side] * TILE + thread / SLICE_QUADS, push.count - 1);
            uint quad = first + min(thread % SLICE_QUADS, quads - 1);
            slices[side][thread % SLICE_QUADS][thread / SLICE_QUADS] =
                load_quad(storage_buffers[push.means_index], cluster, quad, push.code_dim, push.code_dim % 4 == 0);
        }
        GroupMemoryBarrierWithGroupSync();
        for (uint quad = 0; quad < quads; quad++) {
            float4 others[OWN];
            [ForceUnroll] for (uint other = 0; other < OWN; other++)
                others[other] = slices[1][quad][other * SIDE + thread % SIDE];
            [ForceUnroll] for (uint own = 0; own < OWN; own++) {
                float4 values = slices[0][quad][own * SIDE + thread / SIDE];
                [ForceUnroll] for (uint column = 0; column < 4; column++) {
                    float4 differences = values[column]
                        - float4(others[0][column], others[1][column], others[2][column], others[3][column]);
                    squares[own] += differences * differences;
                }
            }
        }
        GroupMemoryBarrierWithGroupSync();
    }
}

[kernel_name("vq_compare_clusters")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(tiles * 16 * 256)")] [work("64 * tiles * count * code_dim")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint group = folded_group(workgroup, THREADS), part = group % PARTS;
    if (group / PARTS >= push.tiles) return;
    uint tile = push.first_tile + push.tiles - 1 - group / PARTS;  // those with the most work start first
    if (thread < TILE) least_costs[thread] = partners[thread] = NONE;
    uint2 best[OWN];
    [ForceUnroll] for (uint own = 0; own < OWN; own++) best[own] = NONE;
    uint other_tiles = weight_of(tile * TILE) > 0 ? tile + 1 : 0;
    for (uint other_tile = part; other_tile < other_tiles; other_tile += PARTS) {
        float4 squares[OWN];
        measure(uint2(tile, other_tile), thread, squares);
        [ForceUnroll] for (uint pair = 0; pair < OWN * OWN; pair++) {
            uint own = pair / OWN, cluster = tile * TILE + own * SIDE + thread / SIDE;
            uint partner = other_tile * TILE + pair % OWN * SIDE + thread % SIDE;
            float weight = weight_of(cluster), cost = squares[own][pair % OWN] * weight;
            uint bits = asuint(cost / (1 + weight / weight_of(partner))) & 0x7fffffff;
            if (weight > 0 && partner < cluster && bits < best[own].x) best[own] = uint2(bits, partner);
        }
    }
    GroupMemoryBarrierWithGroupSync();
    [ForceUnroll] for (uint own = 0; own < OWN; own++)
        InterlockedMin(least_costs[own * SIDE + thread / SIDE], best[own].x);
    GroupMemoryBarrierWithGroupSync();
    [ForceUnroll] for (uint own = 0; own < OWN; own++) {
        uint place = own * SIDE + thread / SIDE;
        if (best[own].x == least_costs[place]) InterlockedMin(partners[place], best[own].y);
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread >= TILE || tile * TILE + thread >= push.count) return;
    uint2 offer = uint2(least_costs[thread], partners[thread]);
    store_u32x2(storage_buffers[push.offers_index], 2 * (part * push.count + tile * TILE + thread), offer);
}
