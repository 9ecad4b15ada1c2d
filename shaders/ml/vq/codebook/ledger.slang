// All of a Codebook's state but its codes and sums: a header of eight words, then four for each code.
// A 64-bit count is two words, the low one first. The host's codebook_state.py must agree.
module ledger;

import storage;

// The header. WANTED and OUTCOME are of the step that wrote the ledger, and DROPPED counts the steps that overflowed.
public static const uint WANTED = 0, OUTCOME = 1, DROPPED = 2, STEPS = 4, REVIVALS = 6, HEADER_WORDS = 8;
// The outcomes, of which the highest holds.
public static const uint TAKEN = 0, OVERFLOWED = 1, NO_ROWS = 2;
public static const uint NO_RANK = 0xffffffff;

public uint2 incremented(uint2 count) { return uint2(count.x + 1, count.y + uint(count.x == 0xffffffff)); }

public struct Record {
    public float size;  // the running count
    public uint2 age;

    // It has not yet had a row of its own to start from. Such a code is a copy of code 0, and so loses every tie.
    public bool is_unborn() { return all(age == 0xffffffff); }
}

public Record load_record(RWByteAddressBuffer ledger, uint code) {
    uint4 words = load_u32x4(ledger, HEADER_WORDS + 4 * code);
    return Record(asfloat(words.x), words.zw);
}

// A code's place among those that wait for a row. It is only written if there are any.
public uint load_rank(RWByteAddressBuffer ledger, uint code) { return load_u32(ledger, HEADER_WORDS + 4 * code + 1); }

public void store_rank(RWByteAddressBuffer ledger, uint code, uint rank) {
    store_u32(ledger, HEADER_WORDS + 4 * code + 1, rank);
}

public void store_size_and_age(RWByteAddressBuffer ledger, uint code, float size, uint2 age) {
    store_f32(ledger, HEADER_WORDS + 4 * code, size);
    store_u32x2(ledger, HEADER_WORDS + 4 * code + 2, age);
}
