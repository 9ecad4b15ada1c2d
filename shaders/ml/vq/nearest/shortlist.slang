// The codes that a scan could not rule out for one row, in four words.
//
// A scan deals the codes into columns: code k is in column k % columns. A group is `codes_per_key`
// successive codes of one column. A shortlist names up to three groups, by their first codes, and
// up to seven whole columns. If that is not enough, it names everything.
module shortlist;

import vectors;

static const uint MAX_COLUMNS = 7;
static const uint EVERYTHING = 0xffffffff;

public struct Shortlist {
    // xyz: the groups, then NO_CODE. w: the number of columns in the top four bits, then four bits for each.
    public uint4 words;

    public static Shortlist empty() { return Shortlist(uint4(NO_CODE, NO_CODE, NO_CODE, 0)); }
    public static Shortlist everything() { return Shortlist(uint4(NO_CODE, NO_CODE, NO_CODE, EVERYTHING)); }

    uint group_count() { return uint(words.x != NO_CODE) + uint(words.y != NO_CODE) + uint(words.z != NO_CODE); }
    uint column_count() { return words.w >> 28; }

    // Whether it is too long for one thread.
    public bool is_long() { return words.w != 0; }

    [mutating]
    public void add_column(uint column) {
        uint count = column_count();
        words.w = count >= MAX_COLUMNS ? EVERYTHING : words.w + (1 << 28) | column << 4 * count;
    }

    [mutating]
    public void add_group(uint first_code, uint column) {
        if (words.z != NO_CODE) add_column(column);
        else words.xyz = uint3(first_code, words.xy);
    }

    public uint length(uint num_codes, uint columns, uint codes_per_key) {
        if (words.w == EVERYTHING) return num_codes;
        return group_count() * codes_per_key + column_count() * ((num_codes + columns - 1) / columns);
    }

    // The last group or the end of a column may give a code past the codebook's end.
    public uint code_at(uint position, uint columns, uint codes_per_key) {
        if (words.w == EVERYTHING) return position;
        uint group = position / codes_per_key;
        if (group < group_count())
            return (group == 0 ? words.x : group == 1 ? words.y : words.z) + position % codes_per_key * columns;
        position -= group_count() * codes_per_key;
        return (words.w >> position % column_count() * 4 & 15) + position / column_count() * columns;
    }
}
