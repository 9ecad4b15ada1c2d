// result[row] = codebook[indices[row]], or zeros where the index is out of range.
// A thread copies the bits of one word of the result, so that every value comes through unchanged.
import attributes;
import storage;

struct PushConstants {
    [buffer("dtype", "")] [shape("num_codes, code_dim")] uint codebook_index;
    [buffer("i32", "")] [shape("rows")] uint indices_index;
    [buffer("dtype", "")] [shape("rows, code_dim")] [overwrites] uint result_index;
    uint rows;
    uint code_dim;
    uint num_codes;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint bits_of<let per_word : uint>(uint element) {
    uint row = element / push.code_dim;
    if (row >= push.rows) return 0;
    uint code = load_u32(storage_buffers[push.indices_index], row);
    if (code >= push.num_codes) return 0;
    let codebook = storage_buffers[push.codebook_index];
    uint source = code * push.code_dim + element % push.code_dim;
    if (per_word == 1) return load_u32(codebook, source);
    return load_u16(codebook, source);
}

void lookup<let per_word : uint>(uint word) {
    if (word * per_word >= push.rows * push.code_dim) return;
    uint bits = bits_of<per_word>(word * per_word);
    if (per_word == 2) bits |= bits_of<per_word>(word * per_word + 1) << 16;
    store_u32(storage_buffers[push.result_index], word, bits);
}

[kernel_name("vq_lookup")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows * code_dim)")]
[shader("compute")] [numthreads(256, 1, 1)]
void lookup_f32(uint3 id : SV_DispatchThreadID) { lookup<1>(folded_index(id)); }

[kernel_name("vq_lookup")] [domain("ml")] [dtype("f16")] [status("internal")]
[grid("fold(ceil_div(rows * code_dim, 2))")]
[shader("compute")] [numthreads(256, 1, 1)]
void lookup_f16(uint3 id : SV_DispatchThreadID) { lookup<2>(folded_index(id)); }

[kernel_name("vq_lookup")] [domain("ml")] [dtype("bf16")] [status("internal")]
[grid("fold(ceil_div(rows * code_dim, 2))")]
[shader("compute")] [numthreads(256, 1, 1)]
void lookup_bf16(uint3 id : SV_DispatchThreadID) { lookup<2>(folded_index(id)); }
