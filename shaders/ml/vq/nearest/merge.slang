// Writes each row's shortlist from the keys of a split scan. The two lowest keys of a column are the two lowest of
// its parts', so the shortlist is the one that a whole scan gives.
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

void merge<let COLUMNS : int>(uint row) {
    float lowest[COLUMNS], second[COLUMNS];
    [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) lowest[column] = second[column] = OMITTED;
    for (uint part = 0; part * push.split_codes < push.padded_codes; part++) {
        [ForceUnroll] for (uint column = 0; column < COLUMNS; column++) {
            uint word = key_word(part * COLUMNS + column, row, push.padded_rows);
            float4 keys = load_f32x4(storage_buffers[push.keys_index], word);
            second[column] = min(min(second[column], keys[2 + column % 2]), max(lowest[column], keys[column % 2]));
            lowest[column] = min(lowest[column], keys[column % 2]);
        }
    }
    WRITE_SHORTLIST(row, lowest, second, half_vectors ? RoundingFormat.f16() : RoundingFormat.f32());
}

[kernel_name("vq_assign_merge")] [domain("ml")] [status("internal")]
[grid("padded_rows")]
[shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    if (columns == 8) merge<8>(id.x);
    else merge<16>(id.x);
}
