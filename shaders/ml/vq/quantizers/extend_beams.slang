// For each row and each chunk of 256 codes, a thread lists the `nearest` codes by their squared distances in f32, the
// lower code first among equals. Differences are taken times `gain`.
//
// `distances` gets their bits, which order as they do. A place for which no code is left has every bit set in both
// results, and so has each place of a row that holds NaN or inf.
import attributes;
import "../common/quads";
import "../nearest/vectors";
import storage;

[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four
[SpecializationConstant] const bool scaled = false;   // whether `gain` is not 1

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint x_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint codebook_index;
    [buffer("u32", "")] [shape("rows, ceil_div(num_codes, 256) * nearest")] [overwrites] uint distances_index;
    [buffer("i32", "")] [shape("rows, ceil_div(num_codes, 256) * nearest")] [overwrites] uint codes_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    [bounds("1", "64")] uint nearest;
    float gain;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 128, CHUNK_CODES = 256, MOST_NEAREST = 64, INFINITE = 0x7f800000;
// These share each load of the row.
static const uint GROUP_CODES = 16;

[kernel_name("vq_extend_beams")] [domain("ml")] [status("internal")]
[work("rows * num_codes * code_dim")] [grid("fold(ceil_div(rows, 128) * ceil_div(num_codes, 256) * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint chunks = (push.num_codes + CHUNK_CODES - 1) / CHUNK_CODES, chunk = folded_group(group, THREADS) % chunks;
    uint row = folded_group(group, THREADS) / chunks * THREADS + thread;
    if (row >= push.rows) return;
    let codebook = storage_buffers[push.codebook_index];
    uint2 list[MOST_NEAREST];  // distances and codes
    for (uint place = 0; place < push.nearest; place++) list[place] = ~0u;
    uint end = min((chunk + 1) * CHUNK_CODES, push.num_codes), limit = INFINITE + 1, largest = 0;
    for (uint first = chunk * CHUNK_CODES; first < end; first += GROUP_CODES) {
        float sums[GROUP_CODES] = {};
        for (uint quad = 0; quad < quads_in(push.code_dim); quad++) {
            float4 values = load_quad(storage_buffers[push.x_index], row, quad, push.code_dim, aligned);
            largest = max(largest, largest_bits(values));
            [ForceUnroll] for (uint own = 0; own < GROUP_CODES; own++) {
                uint code = min(first + own, end - 1);
                float4 apart = values - load_quad(codebook, code, quad, push.code_dim, aligned);
                if (scaled) apart *= push.gain;
                [ForceUnroll] for (uint column = 0; column < 4; column++)
                    sums[own] = mad(apart[column], apart[column], sums[own]);
            }
        }
        if (largest >= INFINITE) break;
        [ForceUnroll] for (uint own = 0; own < GROUP_CODES; own++) {
            uint2 entry = uint2(asuint(sums[own]), first + own);
            if (entry.y < end && entry.x < limit) {
                // Debian 12's lavapipe loses the stores of a loop that shifts entries until it finds the place.
                for (uint place = 0; place < push.nearest; place++) {
                    uint2 other = list[place];
                    bool precedes = asuint(sums[own]) < other.x;
                    list[place] = precedes ? entry : other;
                    entry = precedes ? other : entry;
                }
                limit = min(limit, list[push.nearest - 1].x);
            }
        }
    }
    for (uint place = 0; place < push.nearest; place++) {
        uint element = (row * chunks + chunk) * push.nearest + place;
        store_u32(storage_buffers[push.distances_index], element, list[place].x);
        store_u32(storage_buffers[push.codes_index], element, list[place].y);
    }
}
