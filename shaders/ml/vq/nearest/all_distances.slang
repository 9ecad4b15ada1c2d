// The Euclidean distance from each row of x to each code, by direct differences.
// A dispatch fills `rows` rows of the result, from `first_row` on.
import attributes;
import "../common/quads";
import storage;
import summation;

[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four
[SpecializationConstant] const bool cosine = false;   // 1 - cos instead, of vectors of length 1 or 0

struct PushConstants {
    [buffer("f32", "(first_row + rows) * code_dim")] [shape("all_rows, code_dim")] uint x_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint codebook_index;
    [buffer("f32", "(first_row + rows) * num_codes")] [shape("all_rows, num_codes")] uint result_index;
    uint first_row;
    uint rows;
    uint code_dim;
    uint num_codes;
    uint all_rows;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// A sum of squares below this may have lost terms. It is made again from scaled differences, as is an infinite one.
static const float SMALL = 1e-25, UP = 1.2089258196146292e24, DOWN = 1 / UP;

float summed(uint row, uint code, float scale) {
    var sum = CompensatedSum();
    for (uint quad = 0; quad < quads_in(push.code_dim); quad++) {
        float4 x = load_quad(storage_buffers[push.x_index], row, quad, push.code_dim, aligned);
        float4 c = load_quad(storage_buffers[push.codebook_index], code, quad, push.code_dim, aligned);
        float4 difference = strict_multiply(x - c, float4(scale));
        sum.add(cosine ? dot(x, c) : dot(difference, difference));
    }
    return sum.total();
}

[kernel_name("vq_distances")] [domain("ml")] [dtype("f32")] [status("internal")]
[work("rows * num_codes * code_dim")] [grid("fold(rows * num_codes)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint pair = folded_index(id);
    if (pair >= push.rows * push.num_codes) return;
    uint row = push.first_row + pair / push.num_codes, code = pair % push.num_codes;
    float total = summed(row, code, 1), unit = 1;
    if (!cosine && !(is_finite(total) && total >= SMALL)) {
        unit = is_finite(total) ? DOWN : UP;
        total = summed(row, code, is_finite(total) ? UP : DOWN);
    }
    float distance = cosine ? clamp(1 - total, 0, 2) : sqrt(total) * unit;
    store_f32(storage_buffers[push.result_index], row * push.num_codes + code, is_finite(total) ? distance : total);
}
