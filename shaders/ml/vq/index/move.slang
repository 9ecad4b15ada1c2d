// Copies each row of `source` to its place in `result`, and drops those whose place is past the end.
import attributes;
import storage;

[buffer("any", "rows")] RWByteAddressBuffer source;  // [rows, row_words]
[buffer("i32", "first_place + rows")] RWByteAddressBuffer places;
[buffer("any", "result_rows")] RWByteAddressBuffer result;  // [result_rows, row_words]

[kernel_name("vq_index_move")] [domain("ml")] [status("internal")]
[grid("fold(rows * row_words)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uniform uint rows, uniform uint row_words, uniform uint first_place,
          uniform uint result_rows)
{
    uint word = folded_index(id), row = word / row_words;
    if (row >= rows) return;
    uint place = load_u32(places, first_place + row);
    if (place < result_rows) store_u32(result, place * row_words + word % row_words, load_u32(source, word));
}
