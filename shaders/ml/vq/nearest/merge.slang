// Writes each row's shortlist from the keys of a split screen. It has time to look up the errors of the codes
// themselves, where a screen takes the largest.
#define HALF_VECTORS half_vectors
#include "shortlisting.slangh"

[SpecializationConstant] const uint columns = 16;  // or 8
[SpecializationConstant] const bool half_vectors = false;

struct PushConstants {
    SHORTLISTING_FIELDS("(half_vectors ? 2 : 1)");
    [buffer("u32", "2 * columns * padded_rows * ceil_div(padded_codes, split_codes)")] uint keys_index;
    [buffer("u32", "4 * padded_rows")] uint result_index;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Those of an even column and of the next.
float4 load_keys(uint position, uint part, uint column) {
    return load_f32x4(storage_buffers[push.keys_index], key_word(part * columns + column, position, push.padded_rows));
}

// How far a key's sum may be from its exact score, or OMITTED if the key does not name one code.
float error_of(Sieve sieve, float key, uint first_code) {
    if (codes_per_key > 1 || key > OMITTED / 2 || !names_its_group(key)) return OMITTED;
    uint word = push.padded_codes + 2 * sieve.code_of(key, first_code, columns);
    float2 code = asfloat(load_u32x2(storage_buffers[push.biases_index], word));
    return sieve.bound.score_error(asfloat(sieve.facts.x), asfloat(sieve.facts.y), code);
}

// Whether a bin may hold a nearest code. `least` has the row's lowest key, and that one's error.
bool is_needed(Sieve sieve, float2 keys, uint first_code, float2 least) {
    float ceiling = least.x + least.y + sieve.bound.key_precision() * (abs(keys.x) + abs(least.x)) + 1e-30;
    if (keys.x > sieve.highest) return false;
    if (keys.y <= sieve.highest || keys.x <= ceiling) return true;
    return keys.x <= ceiling + error_of(sieve, keys.x, first_code);
}

// Lists a column's bins that have keys up to `highest`, or the whole column if they are too many.
void take_bins(inout Sieve sieve, uint position, uint column, float2 least) {
    Sieve longer = sieve;
    bool fits = true;
    for (uint part = 0; part < PARTS; part++) {
        float4 pair = load_keys(position, part, column);
        float2 keys = column % 2 == 0 ? pair.xy : pair.zw;
        if (!is_needed(sieve, keys, part * push.split_codes + column, least)) longer.leave_out(keys.x);
        else if (longer.list.is_full()) fits = false;
        else longer.take_bin(keys, part * push.split_codes + column, columns);
    }
    if (fits) sieve = longer;
    else sieve.list.add_column(column);
}

void merge<let COLUMNS : int>(uint position) {
    BEGIN_ROW(position);
    float2 keys[COLUMNS];
    uint first_codes[COLUMNS];  // of the bin that has the column's lowest key
    [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
        keys[column] = OMITTED;
        first_codes[column] = column;
    }
    for (uint part = 0; part < PARTS; part++) {
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
            float4 pair = load_keys(position, part, column & ~1);
            if (pair[column % 2 * 2] < keys[column].x) first_codes[column] = part * push.split_codes + column;
            keys[column] = two_lowest(keys[column], column % 2 == 0 ? pair.xy : pair.zw);
        }
    }
    float least = OMITTED;
    uint least_bin = 0;
    [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
        if (keys[column].x < least) least_bin = first_codes[column];
        least = min(least, keys[column].x);
    }

    float2 best = float2(least, error_of(sieve, least, least_bin));
    uint crowded = 0;  // a bit for each column that has several keys up to `highest`
    if (sieve.start(least, best.y)) {
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
            if (!is_needed(sieve, keys[column], first_codes[column], best)) sieve.leave_out(keys[column].x);
            else if (keys[column].y <= sieve.highest || sieve.list.is_full()) crowded |= 1 << column;
            else sieve.take_bin(keys[column], first_codes[column], COLUMNS);
        }
    }
    for (; crowded != 0; crowded &= crowded - 1) take_bins(sieve, position, firstbitlow(crowded), best);
    END_ROW(least);
}

[kernel_name("vq_assign_merge")] [domain("ml")] [status("internal")]
[grid("padded_rows")]
[shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    if (columns == 8) merge<8>(id.x);
    else merge<16>(id.x);
}
