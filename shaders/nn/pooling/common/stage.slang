// A workgroup's range of a tensor in shared memory, which comes and goes in aligned accesses whatever the width.
// The range's first element is in the entry `start & 3`.
module stage;

import elements;
__exported import prefetch;
import storage;

[SpecializationConstant] public const uint group_size = 128;
// Stores of four entries per thread that would empty the stage. Pass 0 if it is unused: it still takes shared memory.
[SpecializationConstant] public const uint stores = 0;
// Whether an entry is a pair of 16-bit results. The range then starts in the entry `(start & 7) / 2`.
[SpecializationConstant] public const bool paired = false;

// After `fill_stage`, this many entries on either side of the loaded ones are 0.
public static const uint MARGIN = 32;
static const uint ENTRIES = 4 * group_size * (stores > loads ? stores : loads);
groupshared uint entries[ENTRIES > 0 ? ENTRIES + 2 * MARGIN + 4 : 4];
// One entry more, for a kernel's own use. A variable beside the array could put that out of line for wide accesses.
public uint spare_entry() { return 4 * group_size * max(stores, loads) + MARGIN; }

// No other thread may write the same entry between two barriers.
public uint staged_bits(uint entry) { return entries[MARGIN + entry]; }
public void set_staged(uint entry, float value) { entries[MARGIN + entry] = asuint(value); }
public void add_to_staged(uint entry, float term) { set_staged(entry, asfloat(staged_bits(entry)) + term); }

// Sets bits of an entry that was cleared, beside any thread that sets others.
public void merge_into_staged(uint entry, uint bits) { InterlockedOr(entries[MARGIN + entry], bits); }

void set_four(uint entry, uint4 bits) {
    [ForceUnroll] for (uint part = 0; part < 4; part++) entries[MARGIN + entry + part] = bits[part];
}

float4 get_four(uint entry) {
    return asfloat(uint4(staged_bits(entry), staged_bits(entry + 1), staged_bits(entry + 2), staged_bits(entry + 3)));
}

// Every thread of the workgroup must call these two. A thread clears the entries that it stores.
public void clear_stage(uint thread) {
    [unroll] for (uint store = 0; store < stores; store++) set_four((store * group_size + thread) * 4, 0);
    GroupMemoryBarrierWithGroupSync();
}

public void fill_stage(Prefetch decoded, uint thread) {
    [unroll] for (uint load = 0; load < loads; load++) set_four((load * group_size + thread) * 4, decoded.words[load]);
    if (thread < MARGIN) entries[thread] = entries[MARGIN + 4 * group_size * loads + thread] = 0;
    GroupMemoryBarrierWithGroupSync();
}

// Writes four entries to `element` on, as far as they lie from `start` up to `end`.
public void store_four_staged(Elements result, uint entry, uint element, uint start, uint end) {
    if (element < end) result.store_four(element, get_four(entry), start, end);
}

// The same at either end of a range, where the other entries may never have been written.
void store_edge(Elements result, uint entry, uint element, uint start, uint end) {
    if (max(element, start) >= end) return;
    uint4 at = clamp(element + uint4(0, 1, 2, 3), start, end - 1) - element + entry;
    uint4 bits = uint4(staged_bits(at.x), staged_bits(at.y), staged_bits(at.z), staged_bits(at.w));
    result.store_four(element, asfloat(bits), start, end);
}

void store_paired_stage(Elements result, uint start, uint end, uint thread) {
    uint origin = start & ~7, low = min((start + 7) & ~7, end), high = max(end & ~7, low);
    [unroll] for (uint store = 0; store < stores; store++) {
        uint entry = (store * group_size + thread) * 4, element = origin + 2 * entry;
        if (element >= high) break;
        if (store > 0 || element >= low) store_u32x4(result.buffer, element / 2, asuint(get_four(entry)));
    }
    // Four threads take the pairs before the whole vectors, and four those after them.
    if (thread >= 8) return;
    uint2 edge = thread < 4 ? uint2(start, low) : uint2(high, end);
    uint element = (edge.x & ~7) + thread % 4 * 2;
    if (max(element, edge.x) >= min(element + 2, edge.y)) return;
    float2 pair = unpack_bf16x2(staged_bits((element - origin) / 2));
    Elements(result.buffer, result.format, true).store_pair(element, pair, edge.x, edge.y);
}

// Writes the elements from `start` up to `end`.
public void store_stage(Elements result, uint start, uint end, uint thread) {
    if (paired) return store_paired_stage(result, start, end, thread);
    uint origin = start & ~3, last = (end & ~3) - origin;
    [unroll] for (uint store = 0; store < stores; store++) {
        uint entry = (store * group_size + thread) * 4;
        if (entry >= last) break;
        if (store > 0 || origin + entry >= start) result.store(origin + entry, 4, get_four(entry));
    }
    if (thread == 0 && origin < start && last > 0) store_edge(result, 0, origin, start, end);
    if (thread == last / 4 % group_size) store_edge(result, last, origin + last, start, end);
}
