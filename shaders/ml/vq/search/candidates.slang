// The rows of a section of the base that a screen could not rule out for one query.
//
// A query has two words, and one for each of the screen's bins. The two count its groups and its whole bins. The rest
// holds their first rows: the groups' from the front, and the bins' from the back.
module candidates;

import storage;

// In place of the number of groups: all rows are candidates, and in the second case all are equally far.
public static const uint EVERY_ROW = 0xfffffffe, EVERY_ROW_TIES = 0xffffffff;

public struct Candidates {
    public RWByteAddressBuffer buffer;
    public uint query;
    public uint bins;

    uint word(uint place) { return query * (bins + 2) + place; }

    public uint2 counts() { return uint2(load_u32(buffer, word(0)), load_u32(buffer, word(1))); }
    public uint group(uint number) { return load_u32(buffer, word(2 + number)); }
    public uint bin(uint number) { return load_u32(buffer, word(1 + bins - number)); }

    public void set_counts(uint groups, uint whole_bins) {
        store_u32(buffer, word(0), groups);
        store_u32(buffer, word(1), whole_bins);
    }

    public void set_group(uint number, uint first_row) { store_u32(buffer, word(2 + number), first_row); }
    public void set_bin(uint number, uint first_row) { store_u32(buffer, word(1 + bins - number), first_row); }
}
