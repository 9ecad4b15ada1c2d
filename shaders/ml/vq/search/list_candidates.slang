// Turns the keys of a split screen, [rows, bins, 2], into each query's candidates. A workgroup takes one query.
//
// It deals the bins into buckets, and finds the k-th lowest of the buckets' lowest keys. k different rows have keys
// up to that one, so the bound on it covers the k nearest. docs/internals/assignment.md has the argument.
import candidates;
import "../nearest/normalization";
import attributes;
import storage;

static const uint THREADS = 256, SIGN = 0x80000000;
// The k-th key is found a byte at a time. The counts of a byte's values are summed in spans.
static const uint DIGITS = 4, SPAN = 16;

[SpecializationConstant] const uint thread_buckets = 4;

struct PushConstants {
    [buffer("u32", "")] [shape("68 + padded_dim")] uint normalization_index;
    [buffer("u32", "4 * rows")] uint row_facts_index;
    [buffer("u32", "2 * rows * bins")] uint keys_index;
    [buffer("u32", "rows * (bins + 2)")] uint candidates_index;
    uint rows;
    [bounds("1", "1024")] uint k;  // at most the number of buckets
    uint bins;
    [bounds("1", "16")] uint columns;
    uint split_codes;
    uint codes_per_key;
    uint group_mask;
    uint padded_dim;
    uint metric;
    uint half_vectors;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

groupshared uint digit_counts[DIGITS][THREADS];
groupshared uint span_counts[SPAN];
groupshared uint listed_groups, listed_bins;

static float least[thread_buckets];

// Unsigned integers that order as the keys do, and back.
uint ordinal_of(float key) { return asuint(key) ^ (asint(key) < 0 ? ~0u : SIGN); }
float key_of(uint ordinal) { return asfloat(ordinal ^ (ordinal >= SIGN ? SIGN : ~0u)); }

// A bin's lowest key and its second.
float2 keys_of(uint query, uint bin) {
    uint2 words = load_u32x2(storage_buffers[push.keys_index], 2 * (query * push.bins + min(bin, push.bins - 1)));
    return bin < push.bins ? asfloat(words) : float2(OMITTED);
}

float kth_lowest(uint thread) {
    uint found = 0, known = 0, wanted = push.k;
    for (uint digit = 0; digit < DIGITS; digit++) {
        uint shift = 8 * (DIGITS - 1 - digit);
        [unroll] for (uint bucket = 0; bucket < thread_buckets; bucket++) {
            uint ordinal = ordinal_of(least[bucket]);
            if ((ordinal & known) == found) InterlockedAdd(digit_counts[digit][(ordinal >> shift) & 255], 1);
        }
        GroupMemoryBarrierWithGroupSync();
        if (thread < SPAN) {
            uint total = 0;
            [ForceUnroll] for (uint step = 0; step < SPAN; step++)
                total += digit_counts[digit][thread * SPAN + (thread + step) % SPAN];
            span_counts[thread] = total;
        }
        GroupMemoryBarrierWithGroupSync();
        uint span = 0;
        for (; span < SPAN - 1 && span_counts[span] < wanted; span++) wanted -= span_counts[span];
        uint value = span * SPAN;
        for (; value < 255 && digit_counts[digit][value] < wanted; value++) wanted -= digit_counts[digit][value];
        found |= value << shift;
        known |= 255u << shift;
    }
    return key_of(found);
}

void list_bin(Candidates candidates, uint bin, float highest) {
    float2 keys = keys_of(candidates.query, bin);
    if (keys.x > highest) return;
    uint first_row = bin / push.columns * push.split_codes + bin % push.columns, key = asuint(keys.x), place;
    // A score of zero gives a subnormal key, whose group a device may have flushed away.
    if (keys.y <= highest || (key & 0x7f800000) == 0) {
        InterlockedAdd(listed_bins, 1, place);
        candidates.set_bin(place, first_row);
    } else {
        InterlockedAdd(listed_groups, 1, place);
        candidates.set_group(place, first_row + (key & push.group_mask) * push.codes_per_key * push.columns);
    }
}

[kernel_name("vq_search_candidates")] [domain("ml")] [status("internal")]
[grid("fold(rows * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint query = folded_group(workgroup, THREADS), buckets = thread_buckets * THREADS;
    if (query >= push.rows) return;
    let candidates = Candidates(storage_buffers[push.candidates_index], query, push.bins);
    if (thread == 0) listed_groups = listed_bins = 0;
    [ForceUnroll] for (uint digit = 0; digit < DIGITS; digit++) digit_counts[digit][thread] = 0;
    [unroll] for (uint bucket = 0; bucket < thread_buckets; bucket++) least[bucket] = OMITTED;
    for (uint first = thread; first < push.bins; first += buckets) {
        [unroll] for (uint bucket = 0; bucket < thread_buckets; bucket++)
            least[bucket] = min(least[bucket], keys_of(query, first + bucket * THREADS).x);
    }
    GroupMemoryBarrierWithGroupSync();

    float kth = kth_lowest(thread), highest = OMITTED;
    uint4 facts = load_u32x4(storage_buffers[push.row_facts_index], 4 * query);
    let format = push.half_vectors != 0 ? RoundingFormat.f16() : RoundingFormat.f32();
    let normalization = storage_buffers[push.normalization_index];
    let bound = Bound(normalization, format, push.metric, push.padded_dim, push.codes_per_key, push.group_mask);
    if (facts.z == ORDINARY && kth < OMITTED / 2) highest = bound.highest_key(kth, asfloat(facts.x), asfloat(facts.y));
    bool is_bounded = highest < OMITTED / 2;

    uint reached = 0;  // a bit for each of this thread's buckets that has a key up to `highest`
    [unroll] for (uint bucket = 0; bucket < thread_buckets; bucket++)
        reached |= uint(is_bounded && least[bucket] <= highest) << bucket;
    for (; reached != 0; reached &= reached - 1) {
        for (uint bin = firstbitlow(reached) * THREADS + thread; bin < push.bins; bin += buckets)
            list_bin(candidates, bin, highest);
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread != 0) return;
    if (is_bounded || facts.z == NOT_FINITE) candidates.set_counts(listed_groups, listed_bins);
    else candidates.set_counts(facts.z == ZERO ? EVERY_ROW_TIES : EVERY_ROW, 0);
}
