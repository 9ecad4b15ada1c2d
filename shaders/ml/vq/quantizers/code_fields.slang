// Packed codes. A row is a little-endian stream of fields of 1 to 32 bits, and may start at any byte.
// A scalar quantizer's row has its f32 scale before the fields.
module code_fields;

import storage;

public static const uint SCALE_BYTES = 4;

public uint load_field(RWByteAddressBuffer codes, uint first_byte, uint number, uint bits) {
    uint place = first_byte % 4 * 8 + number * bits, word = first_byte / 4 + place / 32, shift = place % 32;
    uint field = load_u32(codes, word) >> shift;
    if (shift + bits > 32) field |= load_u32(codes, word + 1) << (32 - shift);
    return field & (~0u >> (32 - bits));
}

// It is not finite for a row that held NaN or inf.
public float load_scale(RWByteAddressBuffer codes, uint first_byte) {
    return asfloat(load_field(codes, first_byte, 0, 32));
}

// Levels are one apart, and lie evenly about zero.
public float highest_level(uint bits) { return 0.5 * float((1u << bits) - 1); }
public float level_of(uint field, uint bits) { return float(field) - highest_level(bits); }
