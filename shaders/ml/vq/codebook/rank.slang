// Begins a step's scratch, in one workgroup: the header, and the ranks of the codes that wait for a row.
// A code waits if it is dead and has no rows in `counts`. Unless `counted`, every dead code does.
import attributes;
import scratch;
import storage;
import workgroup;
import "../common/group_size";

struct PushConstants {
    [buffer("f32", "")] [shape("num_codes")] uint cluster_size_index;
    [buffer("i64", "")] [shape("num_codes")] uint ages_index;
    [buffer("f32", "")] [shape("num_codes")] uint counts_index;
    [buffer("u32", "")] [shape("3 + 2 * num_codes")] uint scratch_index;
    [bounds("1", "1048576")] uint num_codes;
    float dead_threshold;
    uint grace_low;
    uint grace_high;
    uint counted;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Codes loaded before any is looked at, so that their latencies overlap.
static const uint BATCH = 8;
static const float LARGEST = 3.4028234e38;

struct Record {
    float size;  // the running count
    uint2 age;
}

Record record_of(uint code) {
    uint own = min(code, push.num_codes - 1);
    float size = load_f32(storage_buffers[push.cluster_size_index], own);
    return Record(size, load_u32x2(storage_buffers[push.ages_index], 2 * own));
}

bool has_rows(uint code) {
    uint bits = load_u32(storage_buffers[push.counts_index], min(code, push.num_codes - 1));
    return push.counted != 0 && (bits << 1) != 0;
}

// The code waits if this is under the threshold.
float vitality(Record record, bool is_busy) {
    bool is_grown = record.age.y == push.grace_high ? record.age.x >= push.grace_low : record.age.y > push.grace_high;
    return is_busy ? LARGEST : is_unborn(record.age) ? -1 : is_grown ? record.size : LARGEST;
}

// A bit for each of the BATCH codes from `first`, but before `end`, that waits.
uint waiting_among(uint first, uint end, float threshold) {
    uint bits = 0;
    [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
        bool waits = vitality(record_of(first + step), has_rows(first + step)) < threshold;
        if (waits && first + step < end) bits |= 1u << step;
    }
    return bits;
}

uint rank_waiting(uint thread, float threshold) {
    uint share = (push.num_codes - 1) / GROUP_SIZE + 1, end = min((thread + 1) * share, push.num_codes);
    uint own = 0, total;
    for (uint first = thread * share; first < end; first += BATCH) {
        own += countbits(waiting_among(first, end, threshold));
    }
    uint rank = sum_before<GROUP_SIZE>(own, thread, total);
    for (uint first = thread * share; first < end; first += BATCH) {
        uint bits = waiting_among(first, end, threshold);
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint waits = (bits >> step) & 1;
            if (first + step < end) {
                store_rank(storage_buffers[push.scratch_index], first + step, waits != 0 ? rank : NO_RANK);
            }
            rank += waits;
        }
    }
    return total;
}

[kernel_name("vq_codebook_rank")] [domain("ml")] [status("internal")]
[grid("256")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint thread : SV_GroupIndex) {
    float sizes = 0, busy = 0, lowest = LARGEST;
    for (uint first = thread; first < push.num_codes; first += BATCH * GROUP_SIZE) {
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint code = first + step * GROUP_SIZE;
            let record = record_of(code);
            bool is_busy = has_rows(code);
            sizes += code < push.num_codes ? record.size : 0;
            busy += float(is_busy);
            lowest = min(lowest, vitality(record, is_busy));
        }
    }
    float4 totals = sum_over_lanes<GROUP_SIZE>(float4(sizes, busy, 0, 0), thread, GROUP_SIZE);
    float threshold = push.dead_threshold * (totals.x / push.num_codes);
    bool is_empty = push.counted != 0 && totals.y == 0;
    bool any_waits = sum_over_lanes<GROUP_SIZE>(float4(float(lowest < threshold)), thread, GROUP_SIZE).x > 0;
    uint wanted = 0;
    if (any_waits && !is_empty) wanted = rank_waiting(thread, threshold);
    if (thread != 0) return;
    let words = storage_buffers[push.scratch_index];
    store_u32(words, WANTED, wanted);
    store_u32(words, OUTCOME, is_empty ? NO_ROWS : TAKEN);
    store_u32(words, REVIVED, 0);
}
