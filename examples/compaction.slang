// Keeps the values above a threshold, in their order, and then works on those alone.
import attributes;
import workgroup;

static const uint GROUP = 256;

[shape("count")] StructuredBuffer<float> values;
[shape("ceil_div(count, 256)")] RWStructuredBuffer<uint> group_counts;
RWStructuredBuffer<uint> group_starts;
[shape("1")] RWStructuredBuffer<uint> total;
RWStructuredBuffer<float> kept;

bool is_kept(uint at, uint count, float threshold) { return at < count && values[at] > threshold; }

[grid("count")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void count_kept(uint3 id : SV_DispatchThreadID, uniform uint count, uniform float threshold) {
    uint sum = workgroup_sum<GROUP>(uint(is_kept(id.x, count, threshold)), id.x % GROUP);
    if (id.x % GROUP == 0) group_counts[id.x / GROUP] = sum;
}

// One workgroup turns each group's count into the place where that group starts.
[grid("1")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void scan(uint thread : SV_GroupIndex) {
    uint groups = group_starts.getCount(), start = 0;
    for (uint first = 0; first < groups; first += GROUP) {
        uint at = first + thread, sum;
        uint before = sum_before<GROUP>(at < groups ? group_starts[at] : 0, thread, sum);
        if (at < groups) group_starts[at] = start + before;
        start += sum;
    }
    if (thread == 0) total[0] = start;
}

[grid("count")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void compact(uint3 id : SV_DispatchThreadID, uniform uint count, uniform float threshold) {
    bool keeps = is_kept(id.x, count, threshold);
    uint sum, before = count_before<GROUP>(keeps, id.x % GROUP, sum);
    if (keeps) kept[group_starts[id.x / GROUP] + before] = values[id.x];
}

// It has no grid: the host passes `total` as its threads.
[shader("compute")] [numthreads(GROUP, 1, 1)]
void take_roots(uint3 id : SV_DispatchThreadID) {
    if (id.x < total[0]) kept[id.x] = sqrt(kept[id.x]);
}
