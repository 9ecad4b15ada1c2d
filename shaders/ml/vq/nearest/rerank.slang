// The last pass of vq.assign: picks each row's code from its shortlist, by direct distances.
// Without `shortlisted` every code is a candidate, and this is the only pass.
//
// The caller knows the first code as `first_index`.
// A codebook in several pieces is reranked in order, with `merging`:
// `standing` then carries each row's best distance from one piece to the next.
#include "operands.slangh"
import distance;
import shortlist;
import double_float;
import attributes;
import storage;

// An estimate is returned as the distance unless its error may be more than this part of it.
static const float LOOSE_ESTIMATE = 1.0 / 1024;
static const uint NAN_BITS = 0x7fc00000;

[SpecializationConstant] const uint threads = 128;

struct PushConstants {
    OPERAND_FIELDS;
    [buffer("u32", "shortlisted ? 4 * rows : 0")] uint shortlists_index;
    [buffer("u32", "merging ? 3 * rows : 0")] uint standing_index;
    [buffer("i32", "first_row + rows")] uint indices_index;
    [buffer("f32", "with_distances ? first_row + rows : 0")] uint distances_index;
    uint first_index;
    uint columns;
    uint codes_per_key;
    uint rows_per_workgroup;  // at most `threads`
    uint threads_per_row;           // threads that share a long shortlist: a power of two, at most `threads`
    uint shortlisted;
    uint merging;
    uint with_distances;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

groupshared uint long_rows[threads];
groupshared uint long_row_count;
groupshared uint best_codes[threads];
groupshared float2 best_estimates[threads];

Shortlist shortlist_of(uint row) {
    if (push.shortlisted == 0) return Shortlist.everything();
    return Shortlist(load_u32x4(storage_buffers[push.shortlists_index], row * 4));
}

// The best of every `threads_per_row`th code on the shortlist.
Candidate search(DistanceComparer comparer, uint row, Shortlist shortlist, uint member, uint threads_per_row) {
    uint length = shortlist.length(push.num_codes, push.columns, push.codes_per_key);
    if (length == 1 && !shortlist.is_long() && (push.merging | push.with_distances) == 0)
        return Candidate.of(shortlist.words.x, 0, 0);
    Candidate best = Candidate.none();
    for (uint position = member; position < length; position += threads_per_row) {
        uint code = shortlist.code_at(position, push.columns, push.codes_per_key);
        if (code < push.num_codes) comparer.offer(row, best, comparer.estimate(row, code));
    }
    return best;
}

// Whether `best` beats the earlier pieces' code, in which case it takes its place in `standing`.
bool takes_the_lead(uint row, Candidate best) {
    let standing = storage_buffers[push.standing_index];
    uint word = 3 * row;
    if (push.first_index > 0) {
        if (best.code == NO_CODE) return false;
        DoubleFloat leader =
            DoubleFloat(load_f32(standing, word), load_f32(standing, word + 1), load_i32(standing, word + 2));
        bool has_leader = load_i32(storage_buffers[push.indices_index], push.first_row + row) >= 0;
        if (has_leader && !best.distance.is_below(leader)) return false;
    }
    store_f32(standing, word, best.distance.high);
    store_f32(standing, word + 1, best.distance.low);
    store_i32(standing, word + 2, best.distance.exponent);
    return true;
}

void finish(DistanceComparer comparer, uint row, Candidate best) {
    bool is_loose = push.with_distances != 0 && best.error > LOOSE_ESTIMATE * abs(best.estimate);
    bool is_precise = best.code != NO_CODE && (push.merging != 0 || is_loose);
    if (is_precise && !best.is_resolved) comparer.resolve(row, best);
    if (push.merging != 0 && !takes_the_lead(row, best)) return;
    bool is_found = best.code != NO_CODE;
    int index = is_found ? int(push.first_index + best.code) : -1;
    store_i32(storage_buffers[push.indices_index], push.first_row + row, index);
    if (push.with_distances == 0) return;
    float distance = is_precise ? best.distance.rounded() : best.estimate;
    if (metric == METRIC_COSINE) distance = clamp(distance, 0, 2);
    store_u32(storage_buffers[push.distances_index], push.first_row + row, is_found ? asuint(distance) : NAN_BITS);
}

[kernel_name("vq_assign_rerank")] [domain("ml")] [status("internal")]
[grid("fold(ceil_div(rows, rows_per_workgroup) * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint own_row = folded_group(workgroup, threads) * push.rows_per_workgroup + thread;
    bool has_row = thread < push.rows_per_workgroup && own_row < push.rows;
    DistanceComparer comparer = DistanceComparer(ROW_VECTORS, CODE_VECTORS, metric);

    if (thread == 0) long_row_count = 0;
    GroupMemoryBarrierWithGroupSync();
    if (has_row && shortlist_of(own_row).is_long()) {
        uint place;
        InterlockedAdd(long_row_count, 1, place);
        long_rows[place] = own_row;
        has_row = false;
    }
    GroupMemoryBarrierWithGroupSync();

    // In round 0 each thread reranks its own row. In the others, reduction groups take the long shortlists.
    uint reduction_groups = threads / push.threads_per_row, waiting = long_row_count;
    for (uint round = 0; round <= (waiting + reduction_groups - 1) / reduction_groups; round++) {
        uint threads_per_row = round == 0 ? 1 : push.threads_per_row, member = thread & threads_per_row - 1;
        uint row = own_row;
        if (round > 0) {
            uint place = (round - 1) * reduction_groups + thread / threads_per_row;
            has_row = place < waiting;
            if (has_row) row = long_rows[place];
        }
        Candidate best = Candidate.none();
        if (has_row) best = search(comparer, row, shortlist_of(row), member, threads_per_row);
        for (uint reach = threads_per_row / 2; reach > 0; reach /= 2) {
            if (member >= reach && member < 2 * reach) {
                best_codes[thread] = best.code;
                best_estimates[thread] = float2(best.estimate, best.error);
            }
            GroupMemoryBarrierWithGroupSync();
            if (member < reach) {
                float2 estimate = best_estimates[thread + reach];
                comparer.offer(row, best, Candidate.of(best_codes[thread + reach], estimate.x, estimate.y));
            }
        }
        if (has_row && member == 0) finish(comparer, row, best);
        GroupMemoryBarrierWithGroupSync();
    }
}
