// The first k elements of a row's order lie in the k chunks whose own first elements come first. These kernels find
// each chunk's first key, and gather the chunks that were then chosen. A chunk is `chunk_length` neighbours.
import attributes;
import order;
import storage;
import workgroup;

[buffer("any", "rows * length")] RWByteAddressBuffer elements;

static const uint THREADS = 256, LANES = 4, MAX_CHUNK_LENGTH = 32;

struct Earliest : ICombiner<uint2> {
    static uint2 combine(uint2 left, uint2 right) {
        return select(bool2(right.y < left.y || (right.y == left.y && right.x < left.x)), right, left);
    }
}

// A key has eight bytes if an element has, and otherwise four.
[kernel_name("sort_chunk_keys")] [domain("ops")] [status("internal")] [grid("fold(rows * chunks * 4)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void chunk_keys(
    uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex,
    [buffer("u32|u64", "rows * chunks")] uniform RWByteAddressBuffer keys, uniform Order order, uniform uint rows,
    uniform uint length, uniform uint chunks, [bounds("1", "32")] uniform uint chunk_length)
{
    uint number = folded_index(id) / LANES, row = min(number / chunks, rows - 1);
    uint start = number % chunks * chunk_length, last = min(chunk_length, length - start) - 1;
    uint2 earliest = ~0u;
    [ForceUnroll] for (uint step = 0; step < MAX_CHUNK_LENGTH; step += LANES) {
        uint at = row * length + start + min(step + thread % LANES, last);
        earliest = Earliest.combine(earliest, order.key(load_element(elements, at)));
    }
    earliest = reduce_over_lanes<THREADS, uint2, Earliest>(earliest, thread, LANES);
    if (thread % LANES != 0 || number / chunks >= rows) return;
    if (bytes == 8) store_u32x2(keys, 2 * number, earliest);
    else store_u32(keys, number, earliest.x);
}

// Each row of `chosen` is in rising order, so what pads a row's last chunk is behind all of the row's own elements.
[kernel_name("sort_gather_chunks")] [domain("ops")] [status("internal")] [grid("fold(rows * kept * chunk_length)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void gather_chunks(
    uint3 id : SV_DispatchThreadID, [shape("rows, kept")] uniform StructuredBuffer<int> chosen,
    [buffer("any", "rows * kept * chunk_length")] uniform RWByteAddressBuffer candidates,
    [shape("rows, kept * chunk_length")] [overwrites] uniform RWStructuredBuffer<int> indices, uniform Order order,
    uniform uint rows, uniform uint length, uniform uint kept, uniform uint chunk_length)
{
    uint at = folded_index(id), chunk = at / chunk_length, row = chunk / kept;
    if (row >= rows) return;
    uint index = chosen[chunk] * chunk_length + at % chunk_length;
    store_element(candidates, at, index < length ? load_element(elements, row * length + index) : order.last());
    indices[at] = index;
}
