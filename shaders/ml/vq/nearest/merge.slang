// Writes each row's shortlist from the keys of a split scan.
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

// Lists a column's cells that have keys up to `highest`, or the whole column if they are too many.
void add_cells(inout Shortlist list, Bound bound, float highest, uint position, uint column) {
    Shortlist longer = list;
    bool fits = true;
    for (uint part = 0; part < PARTS; part++) {
        float4 pair = load_keys(position, part, column);
        float2 keys = column % 2 == 0 ? pair.xy : pair.zw;
        if (keys.x > highest) continue;
        if (longer.is_full()) fits = false;
        else bound.add_cell(longer, keys, highest, part * push.split_codes + column, columns);
    }
    if (fits) list = longer;
    else list.add_column(column);
}

void merge<let COLUMNS : int>(uint position) {
    BEGIN_ROW(position);
    float2 keys[COLUMNS], overall = OMITTED;
    uint best_parts[COLUMNS] = {};
    [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) keys[column] = OMITTED;
    for (uint part = 0; part < PARTS; part++) {
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
            float4 pair = load_keys(position, part, column & ~1);
            if (pair[column % 2 * 2] < keys[column].x) best_parts[column] = part;
            keys[column] = two_lowest(keys[column], column % 2 == 0 ? pair.xy : pair.zw);
        }
    }
    [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) overall = two_lowest(overall, keys[column]);
    Shortlist list;
    float highest;
    uint crowded = 0;  // a bit for each column that has several keys up to `highest`
    if (bound.start(list, highest, overall.x, facts)) {
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
            if (keys[column].x > highest) continue;
            if (keys[column].y <= highest || list.is_full()) crowded |= 1 << column;
            else bound.add_cell(list, keys[column], highest, best_parts[column] * push.split_codes + column, COLUMNS);
        }
    }
    for (; crowded != 0; crowded &= crowded - 1) add_cells(list, bound, highest, position, firstbitlow(crowded));
    END_ROW(list, overall);
}

[kernel_name("vq_assign_merge")] [domain("ml")] [status("internal")]
[grid("padded_rows")]
[shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    if (columns == 8) merge<8>(id.x);
    else merge<16>(id.x);
}
