// Checking the ids of segments, and counting them.
import attributes;
import numbers;
import "../../runtime/reports";
import storage;
import strided;

[buffer("any", "count")] RWByteAddressBuffer ids;

[SpecializationConstant] const uint format = 16 * SIGNED + 4;

static const uint THREADS = 256;

uint2 id_at(uint at) { return extended(load_bits(ids, at * bytes_of(format), bytes_of(format)), format); }

// An id out of range is reported, and counts as 0.
[kernel_name("array_check_ids")] [domain("ops")] [status("internal")] [grid("fold(count)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void check_ids(
    uint3 id : SV_DispatchThreadID, [shape("count")] [overwrites] uniform RWStructuredBuffer<uint> keys,
    [buffer("u32", "5")] uniform RWByteAddressBuffer report, uniform uint count, uniform uint segments,
    uniform uint message)
{
    uint at = folded_index(id);
    if (at >= count) return;
    uint2 own = id_at(at);
    bool fits = own.y == 0 && own.x < segments;
    if (!fits) report_error(report, message, uint4(own, segments, 0));
    keys[at] = fits ? own.x : 0;
}

// So many segments are counted in shared memory first. That is all of it on some devices.
static const uint SHARED_SEGMENTS = 4096;
groupshared uint tallies[SHARED_SEGMENTS];

// `counts` starts as zeros, and only its low words change. A thread takes `share` ids, which the host has checked.
[kernel_name("array_count_ids")] [domain("ops")] [status("internal")] [grid("fold(256 * ceil_div(count, 256 * share))")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void count_ids(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex, uniform uint count, uniform uint segments,
    uniform uint share, [buffer("i64", "segments")] uniform RWByteAddressBuffer counts)
{
    uint tile = folded_group(group, THREADS), first = tile * THREADS * share, own = min(segments, SHARED_SEGMENTS);
    if (tile > (count - 1) / (THREADS * share)) return;
    for (uint at = thread; at < own; at += THREADS) tallies[at] = 0;
    GroupMemoryBarrierWithGroupSync();
    uint length = min(count - first, THREADS * share);
    for (uint at = thread; at < length; at += 4 * THREADS) {
        uint2 found[4];
        [ForceUnroll] for (uint step = 0; step < 4; step++) {
            found[step] = id_at(first + min(at + step * THREADS, length - 1));
        }
        [ForceUnroll] for (uint step = 0; step < 4; step++) {
            uint2 id = found[step];
            if (at + step * THREADS >= length || id.y != 0 || id.x >= segments) continue;
            if (id.x < SHARED_SEGMENTS) InterlockedAdd(tallies[id.x], 1);
            else counts.InterlockedAdd(8 * id.x, 1);
        }
    }
    GroupMemoryBarrierWithGroupSync();
    for (uint at = thread; at < own; at += THREADS) if (tallies[at] != 0) counts.InterlockedAdd(8 * at, tallies[at]);
}
