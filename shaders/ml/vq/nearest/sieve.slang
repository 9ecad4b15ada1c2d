// From one row's keys to its shortlist.
module sieve;

import normalization;
import shortlist;
import storage;

// A score of zero gives a subnormal key, whose group a device may have flushed away.
public bool names_its_group(float key) { return (asuint(key) & 0x7f800000) != 0; }

public struct Sieve {
    public Bound bound;
    public uint4 facts;  // the row's, as `vq_assign_prepare` gives them: norm, error and kind
    public Shortlist list = Shortlist.empty();
    public float highest = OMITTED;  // no key above this is needed
    public float outside = OMITTED;  // the lowest key that was left off the list

    // Takes the row's lowest key, and a bound on that score's error if there is one. Says whether the list needs the
    // bins that have keys up to `highest`, or is complete.
    [mutating]
    public bool start(float least, float own_error = OMITTED) {
        // Every code ties for a row without a direction.
        if (facts.z == ZERO) list.add_entry(~load_u32(bound.normalization, FIRST_FINITE), false);
        if (facts.z == ZERO || facts.z == NOT_FINITE) return false;
        if (facts.z == ORDINARY && least <= OMITTED / 2)
            highest = bound.highest_key(least, asfloat(facts.x), asfloat(facts.y), own_error);
        if (highest > OMITTED / 2) list = Shortlist.everything();
        return highest <= OMITTED / 2;
    }

    // The first code of a key's group, in the bin that starts at `first_code`.
    public uint code_of(float key, uint first_code, uint columns) {
        return first_code + (asuint(key) & bound.group_mask) * bound.codes_per_key * columns;
    }

    [mutating]
    public void leave_out(float key) { outside = min(outside, key); }

    // Lists what is needed of a bin whose lowest key is. The list must not be full.
    [mutating]
    public void take_bin(float2 keys, uint first_code, uint columns) {
        bool is_whole = keys.y <= highest || !names_its_group(keys.x);
        list.add_entry(is_whole ? first_code : code_of(keys.x, first_code, columns), is_whole);
        if (!is_whole) leave_out(keys.y);
    }

    // For l2: how much nearer, at least, the code with the lowest key is than any off the list, in scaled distance.
    public float clearance(float least) {
        static const float SPARE = 1e-4;  // for the roundings here, and to stay clear of a tie
        if (highest > OMITTED / 2 || load_u32(bound.normalization, OMISSIONS) != 0) return 0;
        float2 keys = float2(least, outside), largest = bound.largest_up_to(OMITTED);
        float row_norm = asfloat(facts.x), both = row_norm + largest.x;
        float2 doubts = 2 * (bound.key_precision() * abs(keys) + bound.sum_precision() * both * both);
        float2 distances = sqrt(max(2 * keys + row_norm * row_norm + float2(doubts.x, -doubts.y), 0));
        return (1 - SPARE) * distances.y - (1 + SPARE) * (distances.x + 2 * (asfloat(facts.y) + largest.y));
    }
}
