// Turns `rows` of a quantizer's indices [..., columns], from `first_row` on, into f32 rows [rows, row_width].
//
// `table` is [parts, num_codes, code_dim]: the codebooks from `first_part` on. If row_width is code_dim, a row is the
// sum of its codes in their order, and otherwise they lie side by side. Later tables go on from what earlier ones
// wrote. An index out of range gives the values of `absent`.
import attributes;
import storage;
import summation;

[SpecializationConstant] const uint index_bits = 32;  // with 4, a column holds two indices
[SpecializationConstant] const bool is_signed = true;
[SpecializationConstant] const bool aligned = false;  // code_dim is a multiple of four, and a thread takes four values

struct PushConstants {
    [buffer("i8|u8|i16|u16|i32|u32|i64|u64", "(first_row + rows) * columns")] [shape("all_rows, columns")]
    uint indices_index;
    [buffer("f32", "")] [shape("parts, num_codes, code_dim")] uint table_index;
    [buffer("f32", "")] [shape("row_width")] uint absent_index;
    [buffer("f32", "rows * row_width")] uint result_index;
    uint first_row;
    uint rows;
    uint row_width;
    uint columns;
    uint first_part;
    uint parts;
    uint num_codes;
    uint code_dim;
    uint all_rows;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// A negative or a huge index comes out beyond any codebook.
uint load_index(uint element) {
    let indices = storage_buffers[push.indices_index];
    if (index_bits == 4) return (load_u8(indices, element / 2) >> (element % 2 * 4)) & 15;
    if (index_bits == 32) return load_u32(indices, element);
    if (index_bits == 64) {
        uint2 halves = load_u32x2(indices, 2 * element);
        return halves.y == 0 ? halves.x : ~0u;
    }
    uint index = index_bits == 8 ? load_u8(indices, element) : load_u16(indices, element);
    return is_signed && (index >> (index_bits - 1)) != 0 ? ~0u : index;
}

float4 load_values(RWByteAddressBuffer buffer, uint element) {
    return aligned ? load_f32x4(buffer, element) : float4(load_f32(buffer, element));
}

float4 values_of(uint row, uint part, uint column) {
    uint index = load_index((push.first_row + row) * push.columns * (index_bits == 4 ? 2 : 1) + part);
    uint code = (part - push.first_part) * push.num_codes + index;
    if (index < push.num_codes)
        return load_values(storage_buffers[push.table_index], code * push.code_dim + column % push.code_dim);
    return load_values(storage_buffers[push.absent_index], column);
}

[kernel_name("vq_decode")] [domain("ml")] [status("internal")]
[work("4 * rows * parts * code_dim")] [grid("fold(rows * row_width / (aligned ? 4 : 1))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id) * (aligned ? 4 : 1), row = element / push.row_width;
    uint column = element % push.row_width, own_part = column / push.code_dim;
    uint part = max(own_part, push.first_part), end = push.first_part + push.parts;
    if (push.row_width != push.code_dim) end = min(end, own_part + 1);
    if (row >= push.rows || part >= end) return;
    let result = storage_buffers[push.result_index];
    float4 values = values_of(row, part, column);
    if (part != own_part) values = strict_add(load_values(result, element), values);
    for (part++; part < end; part++) values = strict_add(values, values_of(row, part, column));
    if (aligned) store_f32x4(result, element, values);
    else store_f32(result, element, values.x);
}
