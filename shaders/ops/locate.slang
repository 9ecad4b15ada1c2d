// Turns arrays of indices into the offsets by which `copy_strided` gathers or scatters.
import attributes;
import numbers;
import "../runtime/reports";
import storage;
import strided;

static const uint NOWHERE = 0xffffffff;

// For each position of the indices: its offset in bytes, and the number of the place that it picks.
[shape("count")] RWStructuredBuffer<uint2> places;

[SpecializationConstant] const uint format = 16 * SIGNED + 4;
[SpecializationConstant] const bool is_first = true;

// Adds one axis. `start` is the address of the tensor's first element.
[kernel_name("array_locate")] [domain("ops")] [status("internal")] [grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void locate(
    uint3 id : SV_DispatchThreadID, [buffer("any", "count")] uniform RWByteAddressBuffer indices,
    [buffer("u32", "5")] uniform RWByteAddressBuffer report, uniform uint message, uniform uint count,
    uniform uint start, uniform uint axis, uniform uint length, uniform uint stride)
{
    uint at = folded_index(id);
    if (at >= count) return;
    uint2 index = extended(load_bits(indices, at * bytes_of(format), bytes_of(format)), format);
    uint2 place = is_first ? uint2(start, 0) : places[at];
    bool is_negative = kind_of(format) == SIGNED && int(index.y) < 0;
    bool fits = is_negative ? index.y == ~0u && ~index.x < length : index.y == 0 && index.x < length;
    uint position = is_negative ? index.x + length : index.x;
    if (!fits) report_error(report, message, uint4(index, axis, length));
    place = uint2(place.x + position * stride, place.y * length + position);
    places[at] = fits && (is_first || places[at].x != NOWHERE) ? place : uint2(NOWHERE, 0);
}

[SpecializationConstant] const bool is_claimed = false;

// Of the positions that pick one place, only the last keeps it. It runs twice, on `owners` that start as zeros.
[kernel_name("array_claim")] [domain("ops")] [status("internal")] [grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void claim(
    uint3 id : SV_DispatchThreadID, [shape("choices")] uniform RWStructuredBuffer<uint> owners, uniform uint count,
    uniform uint choices)
{
    uint at = folded_index(id);
    if (at >= count || places[at].x == NOWHERE) return;
    if (!is_claimed) InterlockedMax(owners[places[at].y], at);
    else if (owners[places[at].y] != at) places[at].x = NOWHERE;
}
