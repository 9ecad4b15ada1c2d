// Groups the pairs of a query and a list that it probes by list, and rounds each pair's vector for the scan.
// A pair's place in that order is its slot. The order within a list varies between runs, and no result depends on it.
import rounding;
import "../nearest/vectors";
import attributes;
import storage;
import summation;
import workgroup;

static const uint THREADS = 256, LANES = 8;
// A query's length does not change which rows have the highest products, so all get that of a typical rounded row.
static const float DOT_QUERY_NORM = 16;
static const float UNKNOWN = -1e38;

[buffer("i32", "")] [shape("rows, probes")] RWByteAddressBuffer probed;

// Counts the pairs of each list from the second element of `counts` on, and gives each its rank there.
// Pairs with no list count as those of one more.
[kernel_name("vq_index_count_pairs")] [domain("ml")] [status("internal")]
[grid("fold(rows * probes)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void count_pairs(uint3 id : SV_DispatchThreadID, uniform uint rows, uniform uint probes, uniform uint lists,
                 [buffer("i32", "")] [shape("lists + 2")] uniform RWByteAddressBuffer counts,
                 [buffer("i32", "")] [shape("rows, probes")] [overwrites] uniform RWByteAddressBuffer ranks)
{
    uint pair = folded_index(id), rank;
    if (pair >= rows * probes) return;
    counts.InterlockedAdd(4 * (min(load_u32(probed, pair), lists) + 1), 1, rank);
    store_u32(ranks, pair, rank);
}

[SpecializationConstant] const uint metric = 0;
[SpecializationConstant] const bool aligned = false;

// `rounded_pairs` is f16 [slots, padded_dim], with some more slots than pairs, so that whole matrices can be read.
// `pair_facts` has four words a slot. The first is left for each segment, and a key is the second plus the third times
// the lowest score.
[kernel_name("vq_index_round_pairs")] [domain("ml")] [status("internal")]
[grid("fold(padded_pairs * 8)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void round_pairs(
    uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex, uniform uint rows, uniform uint probes,
    uniform uint lists, uniform uint dim, uniform uint padded_dim, uniform uint padded_pairs, uniform float scale,
    [buffer("f32", "")] [shape("rows, dim")] uniform RWByteAddressBuffer queries,
    [buffer("f32", "dim")] uniform RWByteAddressBuffer model,
    [buffer("i32", "")] [shape("lists + 2")] uniform RWByteAddressBuffer pair_starts,
    [buffer("i32", "")] [shape("rows, probes")] uniform RWByteAddressBuffer ranks,
    [buffer("i32", "")] [shape("rows, probes")] [overwrites] uniform RWByteAddressBuffer slots,
    [buffer("f16", "")] [shape("padded_pairs, padded_dim")] [overwrites] uniform RWByteAddressBuffer rounded_pairs,
    [buffer("u32", "")] [shape("padded_pairs, 4")] [overwrites] uniform RWByteAddressBuffer pair_facts)
{
    uint number = folded_index(id) / LANES, lane = thread % LANES, pair = min(number, rows * probes - 1);
    uint list = min(load_u32(probed, pair), lists), query = pair / probes;
    uint slot = number == pair ? load_u32(pair_starts, list) + load_u32(ranks, pair) : number;
    let vectors = Vectors(queries, 0, aligned, 0, dim);
    let centers = Vectors(model, 0, true, min(list, lists - 1), (dim + 3) & ~3u);

    float square = 1, factor = 1;
    if (metric != METRIC_L2) {
        float4 squares = 0;
        for (uint offset = 4 * lane; offset < dim; offset += 4 * LANES) {
            float4 values = vectors.load(query, offset);
            squares += values * values;
        }
        square = sum_over_lanes<THREADS>(sum_of(squares), thread, LANES);
        if (is_safe_square(square)) factor = rsqrt(square);
    }

    float3 sums = 0;  // the rounded vector's square, and the query's product with the center, plain and of magnitudes
    for (uint offset = 8 * lane; offset < padded_dim; offset += 8 * LANES) {
        float4 scaled[2];
        [ForceUnroll] for (uint part = 0; part < 2; part++) {
            float4 values = vectors.load(query, offset + 4 * part), center = centers.load(0, offset + 4 * part);
            if (metric == METRIC_DOT) scaled[part] = values * factor * -DOT_QUERY_NORM;
            else scaled[part] = strict_subtract(center, values * factor) * scale;
            sums += float3(dot(scaled[part], scaled[part]), dot(values, center), dot(abs(values), abs(center)));
        }
        if (number < padded_pairs) store_u32x4(rounded_pairs, (slot * padded_dim + offset) / 2, rounded(scaled));
    }
    sums = sum_over_lanes<THREADS>(sums, thread, LANES);
    if (lane != 0 || number >= padded_pairs) return;

    float unit = (metric == METRIC_L2 ? 2 : 1) / (scale * (metric == METRIC_DOT ? DOT_QUERY_NORM * factor : scale));
    float bias = unit * (bias_of(sums.x, dim, metric) - underflow(dim)) - 1e-30;
    float roundings = float(dim / 8 + 16) / 8388608;  // of a sum over a vector
    if (metric == METRIC_DOT) bias -= sums.y + 2 * roundings * sums.z;
    if (metric == METRIC_COSINE) bias -= 16384 * roundings * roundings + 1e-8;
    bool is_known = is_safe_square(square) && can_round(sums.x) && is_finite(bias);
    store_u32x4(pair_facts, 4 * slot, uint4(0, asuint(is_known ? float2(bias, unit) : float2(UNKNOWN, 0)), 0));
    if (number == pair) store_u32(slots, pair, slot);
}
