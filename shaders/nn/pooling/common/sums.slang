// A workgroup's results in shared memory, which leave in aligned accesses whatever the width.
module sums;

import elements;

[SpecializationConstant] public const uint group_size = 128;
// Four-element stores per thread that would empty the stage. Pass 0 if it is unused: it still takes shared memory.
[SpecializationConstant] public const uint stores = 8;

groupshared float4 stage[stores > 0 ? group_size * stores : 1];

// Every thread of the workgroup must call this.
public void clear_sums(uint thread) {
    [unroll] for (uint store = 0; store < stores; store++) stage[store * group_size + thread] = 0;
    GroupMemoryBarrierWithGroupSync();
}

// No other thread may write the same cell between two barriers.
public void set_sum(uint cell, float sum) { stage[cell >> 2][cell & 3] = sum; }
public void add_to_sum(uint cell, float term) { stage[cell >> 2][cell & 3] += term; }

// Writes four cells to `element` on, as far as they lie from `start` up to `end`.
public void store_four_sums(Elements result, uint cell, uint element, uint start, uint end) {
    if (element < end) result.store_four(element, stage[cell >> 2], start, end);
}

// Writes the elements from `start` up to `end`. The first is in the cell `start & 3`.
public void store_sums(Elements result, uint start, uint end, uint thread) {
    [unroll] for (uint store = 0; store < stores; store++) {
        uint cell = (store * group_size + thread) * 4;
        store_four_sums(result, cell, (start & ~3) + cell, start, end);
    }
}
