// Several threads sharing one window, and results that are written through shared memory.
module reduction_group;

import elements;
import reduction;

// A power of two.
[SpecializationConstant] public const uint group_size = 256;

groupshared Partial partials[group_size];
groupshared float finished[group_size];

// Merges the partial results of `threads_per_output` threads (a power of two) that lie `spacing` apart.
// Member 0 gets the whole. Every thread of the workgroup must call this.
public Partial merge_reduction_group(
    uint operation, Partial share, uint thread, uint member, uint threads_per_output, uint spacing)
{
    Partial own = share;
    for (uint distance = threads_per_output / 2; distance > 0; distance /= 2) {
        if (member >= distance && member < 2 * distance) partials[thread] = own;
        GroupMemoryBarrierWithGroupSync();
        if (member < distance) own.merge(operation, partials[thread + distance * spacing]);
    }
    return own;
}

// Writes a workgroup's `count` consecutive results, of which this thread may hold number `slot`.
// Neighbours in a 16-bit word come from different threads, so every thread must call this.
public void store_results(Elements result, uint start, uint count, uint thread, bool holds, uint slot, float value) {
    if (result.format == WORD) {
        if (holds) result.store(start + slot, 1, value);
        return;
    }
    if (holds) finished[slot] = value;
    GroupMemoryBarrierWithGroupSync();
    uint element = (start & ~1) + 2 * thread, first = element - start;
    if (element >= start + count) return;
    float2 pair = float2(finished[element < start ? 0 : first], finished[min(first + 1, count - 1)]);
    result.store_pair(element, pair, start, start + count);
}
