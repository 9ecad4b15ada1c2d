// Where each value belongs among sorted ones of its format, by bisection.
import attributes;
import keys;
import numbers;
import storage;
import strided;

[buffer("any", "length")] RWByteAddressBuffer sorted;
[buffer("any", "count")] RWByteAddressBuffer values;
[buffer("i32", "count")] [overwrites] RWStructuredBuffer<int> result;

[SpecializationConstant] const uint format = 4;

uint2 rank_at(RWByteAddressBuffer buffer, uint at) {
    return rank_of(load_bits(buffer, at * bytes_of(format), bytes_of(format)), format, false);
}

[kernel_name("array_search")] [domain("ops")] [status("internal")] [grid("fold(count)")] [work("128 * count")]
[shader("compute")] [numthreads(256, 1, 1)]
void search(uint3 id : SV_DispatchThreadID, uniform uint count, uniform uint length, uniform uint is_right) {
    uint at = folded_index(id), low = 0, high = length;
    if (at >= count) return;
    uint2 own = rank_at(values, at);
    while (low < high) {
        uint middle = (low + high) / 2;
        uint2 other = rank_at(sorted, middle);
        if (is_below(other, own) || (is_right != 0 && all(other == own))) low = middle + 1;
        else high = middle;
    }
    result[at] = low;
}
