// A stable radix sort across a workgroup of SIZE threads, which hold ITEMS keys each. Every thread must make each call,
// with its SV_GroupIndex as `thread`. SIZE * ITEMS must be below 65,536.
module sorting;

// Keys that are in the order of these numbers. NaN is last, and the two zeros are equal.
public uint sort_key(int number) { return asuint(number) ^ 0x80000000; }

public uint sort_key(float number) {
    uint magnitude = asuint(number) & 0x7fffffff;
    return magnitude > 0x7f800000 ? ~0u : 0x80000000 + (asint(number) < 0 ? 0u - magnitude : magnitude);
}

// A thread's keys are neighbours, before and after: its first is number `thread * ITEMS` of the workgroup's.
// Only the bits from `first_bit` up to `end_bit` are compared, and each four of them take one round.
public void workgroup_sort<let SIZE : uint, let ITEMS : uint>(
    inout uint keys[ITEMS], uint thread, uint first_bit = 0, uint end_bit = 32)
{
    typealias Own = Sorter<SIZE, ITEMS>;
    keys = Own.sorted(keys, Own.neighbours(thread), thread, first_bit, end_bit);
}

// The same, with a value that goes along with each key.
public void workgroup_sort<let SIZE : uint, let ITEMS : uint>(
    inout uint keys[ITEMS], inout uint values[ITEMS], uint thread, uint first_bit = 0, uint end_bit = 32)
{
    typealias Own = Sorter<SIZE, ITEMS>;
    for (uint bit = first_bit; bit < end_bit; bit += 4) {
        let ranks = Own.ranks(keys, thread, bit, end_bit);
        keys = Own.exchanged(keys, ranks, Own.neighbours(thread));
        values = Own.exchanged(values, ranks, Own.neighbours(thread));
    }
}

// The steps of the sort. They use the same shared memory in turn, so each starts with a barrier.
// Loops are left for the driver to unroll, since strict mode would take minutes to compile them unrolled.
public struct Sorter<let SIZE : uint, let ITEMS : uint> {
    // A row of counters has a word for each thread, whose halves count the digits `row` and `row + 8`. A ninth row
    // stays empty, so that threads which each add up nine words use different banks. A span's padding does the same.
    static const uint ROWS = 9, SPAN = 16, SPANS = (SIZE + SPAN - 1) / SPAN;
    static const uint TERMS = ROWS * SIZE, SPAN_SUMS = TERMS + SPANS * (SPAN + 1), TOTAL = SPAN_SUMS + SPANS;
    static groupshared uint words[SIZE * ITEMS > TOTAL ? SIZE * ITEMS : TOTAL + 1];

    public static uint[ITEMS] neighbours(uint thread) { return spaced(thread * ITEMS, 1); }

    // The places at which neighbouring threads hold neighbouring items, as a buffer is best read and written.
    public static uint[ITEMS] interleaved(uint thread) { return spaced(thread, SIZE); }

    // The keys that are at these places once all are in order.
    public static uint[ITEMS] sorted(uint keys[ITEMS], uint places[ITEMS], uint thread, uint first_bit, uint end_bit) {
        uint targets[ITEMS] = places;
        for (uint bit = first_bit; bit < end_bit; bit += 4) {
            keys = exchanged(keys, targets, neighbours(thread));
            targets = ranks(keys, thread, bit, end_bit);
        }
        return exchanged(keys, targets, places);
    }

    // Puts the items at the places `to`, which must all differ, and gives those that are then at the places `from`.
    public static uint[ITEMS] exchanged(uint items[ITEMS], uint to[ITEMS], uint from[ITEMS]) {
        uint found[ITEMS];
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint item = 0; item < ITEMS; item++) words[to[item]] = items[item];
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint item = 0; item < ITEMS; item++) found[item] = words[from[item]];
        return found;
    }

    // The place of each key in the order of its digit, which is the four bits from `bit`, or those before `end_bit`.
    public static uint[ITEMS] ranks(uint keys[ITEMS], uint thread, uint bit, uint end_bit) {
        uint mask = (1u << min(end_bit - bit, 4)) - 1, places[ITEMS], counts[ROWS], sum = 0, total;
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint row = 0; row < ROWS; row++) words[row * SIZE + thread] = 0;
        [unroll] for (uint item = 0; item < ITEMS; item++) {
            uint digit = keys[item] >> bit & mask, counter = digit % 8 * SIZE + thread;
            // The counter is this thread's own. But unlike a load and a store, atomics need not wait for each other.
            InterlockedAdd(words[counter], 1u << (digit & 8) * 2, places[item]);
        }
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint step = 0; step < ROWS; step++) {
            counts[step] = sum;
            sum += words[thread * ROWS + step];
        }
        uint before = scanned(sum, thread, total);
        before += total << 16;  // the high digits come after all the low ones
        [unroll] for (uint step = 0; step < ROWS; step++) words[thread * ROWS + step] = before + counts[step];
        GroupMemoryBarrierWithGroupSync();
        mask |= total >> 31;  // no change, but the driver then finds each counter anew, and needs no register for it
        [unroll] for (uint item = 0; item < ITEMS; item++) {
            uint digit = keys[item] >> bit & mask;
            places[item] = (places[item] + words[digit % 8 * SIZE + thread]) >> (digit & 8) * 2 & 0xffff;
        }
        return places;
    }

    // The sum over the threads before this one. Unlike that of the module `workgroup`, it takes no further memory.
    public static uint sum_before(uint term, uint thread) {
        uint total;
        GroupMemoryBarrierWithGroupSync();
        return scanned(term, thread, total);
    }

    static uint[ITEMS] spaced(uint first, uint step) {
        uint places[ITEMS];
        [unroll] for (uint item = 0; item < ITEMS; item++) places[item] = first + item * step;
        return places;
    }

    static uint scanned(uint term, uint thread, out uint total) {
        uint own = TERMS + thread + thread / SPAN;
        words[own] = term;
        GroupMemoryBarrierWithGroupSync();
        if (thread < SPANS) {
            uint count = SIZE % SPAN == 0 ? SPAN : min(SPAN, SIZE - thread * SPAN);
            words[SPAN_SUMS + thread] = scan_alone(TERMS + thread * (SPAN + 1), count);
        }
        GroupMemoryBarrierWithGroupSync();
        if (thread == 0) words[TOTAL] = scan_alone(SPAN_SUMS, SPANS);
        GroupMemoryBarrierWithGroupSync();
        total = words[TOTAL];
        return words[own] + words[SPAN_SUMS + thread / SPAN];
    }

    // Replaces each word by the sum of those before it, and gives the sum of all.
    static uint scan_alone(uint first, uint count) {
        uint sum = 0;
        [unroll] for (uint step = 0; step < count; step++) {
            uint term = words[first + step];
            words[first + step] = sum;
            sum += term;
        }
        return sum;
    }
}
