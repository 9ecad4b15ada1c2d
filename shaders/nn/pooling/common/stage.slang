// A workgroup's range of a tensor in shared memory, which comes and goes in aligned accesses whatever the width.
// The range's first element is in the cell `start & 3`.
module stage;

import elements;
__exported import prefetch;

[SpecializationConstant] public const uint group_size = 128;
// Four-element stores per thread that would empty the stage. Pass 0 if it is unused: it still takes shared memory.
[SpecializationConstant] public const uint stores = 0;

// After `fill_stage`, this many cells on either side of the loaded ones are 0.
public static const uint MARGIN = 32;
static const uint CELLS = 4 * group_size * (stores > loads ? stores : loads);
groupshared uint cells[CELLS > 0 ? CELLS + 2 * MARGIN : 1];

// No other thread may write the same cell between two barriers.
public uint staged_bits(uint cell) { return cells[MARGIN + cell]; }
public void set_staged(uint cell, float value) { cells[MARGIN + cell] = asuint(value); }
public void add_to_staged(uint cell, float term) { set_staged(cell, asfloat(staged_bits(cell)) + term); }

void set_four(uint cell, uint4 bits) {
    [ForceUnroll] for (uint part = 0; part < 4; part++) cells[MARGIN + cell + part] = bits[part];
}

float4 get_four(uint cell) {
    return asfloat(uint4(staged_bits(cell), staged_bits(cell + 1), staged_bits(cell + 2), staged_bits(cell + 3)));
}

// Every thread of the workgroup must call these two. A thread clears the cells that it stores.
public void clear_stage(uint thread) {
    [unroll] for (uint store = 0; store < stores; store++) set_four((store * group_size + thread) * 4, 0);
    GroupMemoryBarrierWithGroupSync();
}

public void fill_stage(Prefetch decoded, uint thread) {
    [unroll] for (uint load = 0; load < loads; load++) set_four((load * group_size + thread) * 4, decoded.words[load]);
    if (thread < MARGIN) cells[thread] = cells[MARGIN + 4 * group_size * loads + thread] = 0;
    GroupMemoryBarrierWithGroupSync();
}

// Writes four cells to `element` on, as far as they lie from `start` up to `end`.
public void store_four_staged(Elements result, uint cell, uint element, uint start, uint end) {
    if (element < end) result.store_four(element, get_four(cell), start, end);
}

// The same at either end of a range, where the other cells may never have been written.
void store_edge(Elements result, uint cell, uint element, uint start, uint end) {
    if (max(element, start) >= end) return;
    uint4 at = clamp(element + uint4(0, 1, 2, 3), start, end - 1) - element + cell;
    uint4 bits = uint4(staged_bits(at.x), staged_bits(at.y), staged_bits(at.z), staged_bits(at.w));
    result.store_four(element, asfloat(bits), start, end);
}

// Writes the elements from `start` up to `end`.
public void store_stage(Elements result, uint start, uint end, uint thread) {
    uint origin = start & ~3, last = (end & ~3) - origin;
    [unroll] for (uint store = 0; store < stores; store++) {
        uint cell = (store * group_size + thread) * 4;
        if (cell >= last) break;
        if (store > 0 || origin + cell >= start) result.store(origin + cell, 4, get_four(cell));
    }
    if (thread == 0 && origin < start && last > 0) store_edge(result, 0, origin, start, end);
    if (thread == last / 4 % group_size) store_edge(result, last, origin + last, start, end);
}
