// Turns each query's sorted candidates, of any integer dtype, into int32 with -1 in place of a repeat.
import attributes;
import numbers;
import "../../../runtime/reports";
import storage;
import strided;

[SpecializationConstant] const uint format = 16 * SIGNED + 4;

uint2 candidate_at(RWByteAddressBuffer source, uint at) {
    return extended(load_bits(source, at * bytes_of(format), bytes_of(format)), format);
}

[kernel_name("vq_distinct_candidates")] [domain("ml")] [status("internal")] [grid("fold(rows * count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(
    uint3 id : SV_DispatchThreadID, [buffer("any", "rows * count")] uniform RWByteAddressBuffer source,
    [shape("rows, count")] [overwrites] uniform RWStructuredBuffer<int> result,
    [buffer("u32", "5")] uniform RWByteAddressBuffer report, uniform uint message, uniform uint rows,
    uniform uint count, uniform uint base_rows)
{
    uint at = folded_index(id);
    if (at >= rows * count) return;
    uint2 candidate = candidate_at(source, at);
    bool is_row = candidate.y == 0 && candidate.x < base_rows;
    bool is_padding = kind_of(format) == SIGNED && all(candidate == ~0u);
    if (!is_row && !is_padding) report_error(report, message, uint4(candidate, base_rows, 0));
    bool is_repeat = at % count > 0 && all(candidate == candidate_at(source, max(at, 1) - 1));
    result[at] = is_row && !is_repeat ? int(candidate.x) : -1;
}
