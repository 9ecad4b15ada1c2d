// Merges each `fan_in` successive lists of a query into one, which keeps the k nearest of them all.
// A thread takes one neighbour, whose new place is the number of all those that come before it.
import neighbour;
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "")] [shape("lists, rows, k, 3")] uint source_index;
    [buffer("u32", "")] [shape("ceil_div(lists, fan_in), rows, k, 3")] [overwrites] uint result_index;
    uint lists;
    [bounds("2", "1024")] uint fan_in;
    uint rows;
    [bounds("1", "1024")] uint k;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Only what fills up lists can be equal. The earlier list's then comes first, so that no place is left out.
uint count_before(Neighbour neighbour, uint first_entry, bool counts_equals) {
    uint first = 0, end = push.k;
    while (first < end) {
        uint middle = (first + end) / 2;
        let other = Neighbour.load(storage_buffers[push.source_index], first_entry + middle);
        if (counts_equals ? !neighbour.is_before(other) : other.is_before(neighbour)) first = middle + 1;
        else end = middle;
    }
    return first;
}

[kernel_name("vq_search_merge")] [domain("ml")] [status("internal")]
// A neighbour has 12 bytes, and a search of a list up to 11 steps.
[work("12 * lists * rows * k * min(lists, fan_in) * min(k, 11)")]
[grid("fold(lists * rows * k)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint entry = folded_index(id), place = entry % push.k, query = entry / push.k % push.rows;
    uint list = entry / push.k / push.rows, merged = list / push.fan_in;
    if (list >= push.lists) return;
    let neighbour = Neighbour.load(storage_buffers[push.source_index], entry);
    uint end = min((merged + 1) * push.fan_in, push.lists);
    for (uint other = merged * push.fan_in; other < end && place < push.k; other++) {
        if (other != list) place += count_before(neighbour, (other * push.rows + query) * push.k, other < list);
    }
    if (place >= push.k) return;
    neighbour.store(storage_buffers[push.result_index], (merged * push.rows + query) * push.k + place);
}
