// What the kernels of a Codebook's step tell each other, in 3 + 2 * num_codes words: a header, then two for each code.
// An int64 of the state is two words, the low one first.
module scratch;

import storage;

// The header: how many codes wait for a row, how the step ends, and how many dead codes it restarts.
public static const uint WANTED = 0, OUTCOME = 1, REVIVED = 2;
static const uint HEADER_WORDS = 3;
// The outcomes, of which the highest holds.
public static const uint TAKEN = 0, OVERFLOWED = 1, NO_ROWS = 2;
public static const uint NO_RANK = 0xffffffff, NO_ROW = 0xffffffff;

public uint2 added(uint2 count, uint more) { return uint2(count.x + more, count.y + uint(count.x + more < more)); }

// The code has not yet had a row of its own to start from. It is a copy of code 0, and so loses every tie.
public bool is_unborn(uint2 age) { return all(age == 0xffffffff); }

// Codes that were set before any step count as one.
public uint2 load_steps(RWByteAddressBuffer steps) {
    uint2 count = load_u32x2(steps, 0);
    return all(count == 0) ? uint2(1, 0) : count;
}

// A code's place among those that wait for a row. It is only written if there are any.
public void store_rank(RWByteAddressBuffer words, uint code, uint rank) {
    store_u32(words, HEADER_WORDS + 2 * code, rank);
}

// The row that a code restarts from, or NO_ROW. `picks` has a row for each of the first `most` ranks.
public uint picked_row(RWByteAddressBuffer words, RWByteAddressBuffer picks, uint most, uint code) {
    if (load_u32(words, WANTED) == 0) return NO_ROW;
    uint rank = load_u32(words, HEADER_WORDS + 2 * code);
    return rank < most ? load_u32(picks, rank) : NO_ROW;
}

// A code's running count, with the batch's blended in.
public void store_blended_size(RWByteAddressBuffer words, uint code, float size) {
    store_f32(words, HEADER_WORDS + 2 * code + 1, size);
}

public float load_blended_size(RWByteAddressBuffer words, uint code) {
    return load_f32(words, HEADER_WORDS + 2 * code + 1);
}
