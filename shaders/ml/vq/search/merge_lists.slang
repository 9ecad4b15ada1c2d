// Merges each `fan_in` successive lists of a query into one, which keeps the k nearest of them all.
// A thread takes one neighbour, whose new place is the number of all those that come before it.
import neighbour;
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "")] [shape("lists, rows, length, 3")] uint source_index;
    [buffer("u32", "")] [shape("ceil_div(lists, fan_in), rows, k, 3")] [overwrites] uint result_index;
    uint lists;
    [bounds("1", "1024")] uint fan_in;
    uint rows;
    uint length;
    uint k;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint first_entry_of(uint list, uint query) { return (list * push.rows + query) * push.length; }

// Only what fills up lists can be equal. The earlier list's then comes first, so that no place is left out.
uint count_before(Neighbour neighbour, uint first_entry, bool counts_equals) {
    uint first = 0, end = push.length;
    while (first < end) {
        uint middle = (first + end) / 2;
        let other = Neighbour.load(storage_buffers[push.source_index], first_entry + middle);
        if (counts_equals ? !neighbour.is_before(other) : other.is_before(neighbour)) first = middle + 1;
        else end = middle;
    }
    return first;
}

[kernel_name("vq_search_merge")] [domain("ml")] [status("internal")]
// A neighbour has 12 bytes, and a search of a list about 11 steps.
[work("12 * rows * (lists * length * fan_in * min(length, 11) + k)")]
[grid("fold(ceil_div(lists, fan_in) * rows * max(fan_in * length, k))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint entries = max(push.fan_in * push.length, push.k), number = folded_index(id) / entries;
    uint place = folded_index(id) % entries, query = number % push.rows, first = number / push.rows * push.fan_in;
    if (first >= push.lists) return;
    uint list = first + place / push.length, end = min(first + push.fan_in, push.lists);
    var neighbour = Neighbour.none();
    if (list < end) {
        place %= push.length;
        neighbour = Neighbour.load(storage_buffers[push.source_index], first_entry_of(list, query) + place);
        for (uint other = first; other < end && place < push.k; other++) {
            if (other != list) place += count_before(neighbour, first_entry_of(other, query), other < list);
        }
    }
    if (place < push.k) neighbour.store(storage_buffers[push.result_index], number * push.k + place);
}
