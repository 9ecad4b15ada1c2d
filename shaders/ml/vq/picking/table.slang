// A hash table with a word for each distinct row. Which bucket a row gets depends on timing, but what the bucket ends
// up holding does not.
module table;

// A word is EMPTY, or holds from the top: BARRED, spare bits of the row's hash, and one more than its entry's number.
public static const uint EMPTY = 0, BARRED = 0x80000000;

public uint entry_mask(uint entries) { return (2u << firstbithigh(entries)) - 1; }

public uint entry_in(uint word, uint entries) { return (word & entry_mask(entries)) - 1; }

// Orders as the float does, and is 0 unless that is positive.
public uint priority_bits(uint bits) { return bits <= 0x7f800000 ? bits : 0; }

// Of (priority, row) pairs.
public bool is_better(uint2 key, uint2 other) { return key.x > other.x || (key.x == other.x && key.y < other.y); }
