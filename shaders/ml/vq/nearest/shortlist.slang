// The codes that a screen could not rule out for one row, in four words.
//
// A screen deals up to 2^14 codes into columns: code k is in column k % columns. A bin is a column of one part of the
// codes, and a group is `codes_per_key` successive codes of a bin. A shortlist has up to seven entries, each a group
// or a bin, and any whole columns.
module shortlist;

public static const uint ENTRIES = 7, NO_ENTRY = 0xffff;
static const uint BIN = 1 << 14;  // added to an entry's first code
static const uint EVERY_COLUMN = 0xffff;

// How a screen dealt the codes.
public struct Deal {
    public uint num_codes;
    public uint columns;
    public uint split_codes;
    public uint codes_per_key;

    internal uint entry_length(uint entry) {
        return entry == NO_ENTRY ? 0 : entry >= BIN ? split_codes / columns : codes_per_key;
    }
}

// The place of the set bit that has `rank` others below it, among 16.
uint nth_bit(uint bits, uint rank) {
    uint place = 0;
    [ForceUnroll] for (uint step = 8; step > 0; step /= 2) {
        if (countbits(bits & ((1u << (place + step)) - 1)) <= rank) place += step;
    }
    return place;
}

public struct Shortlist {
    // In halves: the entries, then NO_ENTRY, and last a bit for each whole column.
    public uint4 words;

    public static Shortlist empty() { return Shortlist(uint4(uint3(0xffffffff), NO_ENTRY)); }
    public static Shortlist everything() { return Shortlist(uint4(0xffffffff)); }

    public uint entry(uint number) { return (words[number / 2] >> (number % 2 * 16)) & 0xffff; }
    uint whole_columns() { return words.w >> 16; }

    public bool is_full() { return entry(ENTRIES - 1) != NO_ENTRY; }
    public bool is_one_group() { return entry(0) < BIN && entry(1) == NO_ENTRY && whole_columns() == 0; }

    // Whether it is too long for one team.
    public bool is_long() { return whole_columns() != 0 || any((words & ~(words >> 1) & (BIN * 0x10001)) != 0); }

    // It must not be full.
    [mutating]
    public void add_entry(uint first_code, bool is_bin) {
        uint added = (first_code + (is_bin ? BIN : 0)) & 0xffff;
        words = uint4(words.xyz << 16, words.w & 0xffff0000) | uint4(added, words.xyz >> 16);
    }

    [mutating]
    public void add_column(uint column) { words.w |= 0x10000 << column; }

    public uint length(Deal deal) {
        if (whole_columns() == EVERY_COLUMN) return deal.num_codes;
        uint total = countbits(whole_columns()) * ((deal.num_codes + deal.columns - 1) / deal.columns);
        [ForceUnroll] for (uint number = 0; number < ENTRIES; number++) total += deal.entry_length(entry(number));
        return total;
    }

    // The end of a group, a bin or a column may give a code past the codebook's end.
    public uint code_at(uint position, Deal deal) {
        if (whole_columns() == EVERY_COLUMN) return position;
        [ForceUnroll] for (uint number = 0; number < ENTRIES; number++) {
            if (position < deal.entry_length(entry(number))) return entry(number) % BIN + position * deal.columns;
            position -= deal.entry_length(entry(number));
        }
        uint count = countbits(whole_columns());
        return nth_bit(whole_columns(), position % count) + position / count * deal.columns;
    }
}
