// The codes that a scan could not rule out for one row, in four words.
//
// A scan deals the codes into columns: code k is in column k % columns. A cell is a column of one part of the
// codes, and a group is `codes_per_key` successive codes of a cell. A shortlist has up to three entries, each a group
// or a cell, and up to seven whole columns. If that is not enough, it names everything.
module shortlist;

import vectors;

static const uint MAX_COLUMNS = 7;
static const uint EVERYTHING = 0xffffffff;
static const uint CELL = 1 << 30;  // added to an entry's first code

// How a scan dealt the codes.
public struct Deal {
    public uint num_codes;
    public uint columns;
    public uint split_codes;
    public uint codes_per_key;

    internal uint entry_length(uint entry) {
        return entry == NO_CODE ? 0 : entry >= CELL ? split_codes / columns : codes_per_key;
    }
}

public struct Shortlist {
    // xyz: the entries, then NO_CODE. w: the number of columns in the top four bits, then four bits for each.
    public uint4 words;

    public static Shortlist empty() { return Shortlist(uint4(NO_CODE, NO_CODE, NO_CODE, 0)); }
    public static Shortlist everything() { return Shortlist(uint4(NO_CODE, NO_CODE, NO_CODE, EVERYTHING)); }

    uint column_count() { return words.w >> 28; }

    public bool is_full() { return words.z != NO_CODE; }
    public bool is_one_group() { return words.x < CELL && words.y == NO_CODE && words.w == 0; }

    // Whether it is too long for one team.
    public bool is_long() { return words.w != 0 || any(words.xyz / CELL == 1); }

    // It must not be full.
    [mutating]
    public void add_entry(uint first_code, bool is_cell) {
        words.xyz = uint3(first_code + (is_cell ? CELL : 0), words.xy);
    }

    [mutating]
    public void add_column(uint column) {
        uint count = column_count();
        words.w = count >= MAX_COLUMNS ? EVERYTHING : (words.w + (1 << 28)) | (column << (4 * count));
    }

    public uint length(Deal deal) {
        if (words.w == EVERYTHING) return deal.num_codes;
        uint listed = deal.entry_length(words.x) + deal.entry_length(words.y) + deal.entry_length(words.z);
        return listed + column_count() * ((deal.num_codes + deal.columns - 1) / deal.columns);
    }

    // The end of a group, a cell or a column may give a code past the codebook's end.
    public uint code_at(uint position, Deal deal) {
        if (words.w == EVERYTHING) return position;
        [ForceUnroll] for (uint entry = 0; entry < 3; entry++) {
            if (position < deal.entry_length(words[entry])) return words[entry] % CELL + position * deal.columns;
            position -= deal.entry_length(words[entry]);
        }
        return ((words.w >> (position % column_count() * 4)) & 15) + position / column_count() * deal.columns;
    }
}
