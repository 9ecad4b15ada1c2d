// The kernels of the radix sort that move elements, a tile to a workgroup. They sort *tags*, which have 16 bits of a
// key above the element's place in the tile, and then fetch the elements and their indices by those places.
// So every dtype takes the same steps, and keeps its bits. Only the first `kept` of each sorted row are written.
import attributes;
import order;
import sorting;
import storage;
import tile_size;

[buffer("any", "rows * length")] RWByteAddressBuffer elements;
[buffer("i32", "has_indices ? rows * length : 0")] RWByteAddressBuffer indices;  // or else they count along each row
[buffer("any", "gives_elements ? rows * kept : 0")] RWByteAddressBuffer sorted_elements;
[buffer("i32", "gives_indices ? rows * kept : 0")] RWByteAddressBuffer sorted_indices;

typealias Steps = Sorter<THREADS, ITEMS>;
typealias Items = uint[ITEMS];

groupshared uint offsets[DIGITS];  // from a place in the sorted tile to one in the row

// Whole rows with `padding` behind them, or else a part of one row with that before it.
struct Tile {
    bool has_whole_rows;
    uint thread, row, start, padding;
    uint length, kept;  // of a row, and of a sorted one

    uint place(uint item) { return item * THREADS + thread; }

    bool holds(uint item) { return has_whole_rows ? place(item) < TILE - padding : place(item) >= padding; }

    uint address(uint item) {
        return row * length + start + (has_whole_rows ? min(place(item), TILE - 1 - padding) : place(item));
    }

    // Padding has the key that leaves it where it is.
    uint tag(uint item, uint key) {
        return select(holds(item), key << 16, has_whole_rows ? 0xffff0000 : 0) | place(item);
    }

    Items sorted(Items tags, uint bits) {
        return Steps.sorted(tags, Steps.interleaved(thread), thread, 16, 16 + bits);
    }

    Items fetched(Items items, Items tags) {
        [unroll] for (uint item = 0; item < ITEMS; item++) tags[item] &= 0xffff;
        return Steps.exchanged(items, Steps.interleaved(thread), tags);
    }

    // A tag's key is the number of its row in the tile by now, or else a digit.
    bool finds_target(uint item, uint tag, out uint target) {
        uint key = tag >> 16, rank = place(item) + (has_whole_rows ? 0u - key * length : offsets[key]);
        target = (has_whole_rows ? row + key : row) * kept + rank;
        return and(holds(item), rank < kept);
    }

    void move_elements(Items tags) {
        Items low, high;
        uint target;
        [unroll] for (uint item = 0; item < ITEMS; item++) {
            uint2 bits = load_element(elements, address(item));
            low[item] = bits.x;
            high[item] = bits.y;
        }
        low = fetched(low, tags);
        if (bytes == 8) high = fetched(high, tags);
        [unroll] for (uint item = 0; item < ITEMS; item++) {
            uint2 bits = uint2(low[item], high[item]);
            if (finds_target(item, tags[item], target)) store_element(sorted_elements, target, bits);
        }
    }

    void move_indices(Items tags, bool has_indices) {
        Items own;
        uint target;
        if (has_indices) {
            [unroll] for (uint item = 0; item < ITEMS; item++) own[item] = load_u32(indices, address(item));
            own = fetched(own, tags);
        } else {
            [unroll] for (uint item = 0; item < ITEMS; item++) {
                own[item] = start + (tags[item] & 0xffff) - (has_whole_rows ? (tags[item] >> 16) * length : 0);
            }
        }
        [unroll] for (uint item = 0; item < ITEMS; item++) {
            if (finds_target(item, tags[item], target)) store_u32(sorted_indices, target, own[item]);
        }
    }
}

// Sorts rows that fit a tile: by each 16 bits of their keys, and last by the row.
[kernel_name("sort_short_rows")] [domain("ops")] [status("internal")]
[grid("fold(ceil_div(rows, tile_rows) * 256)")] [work("rows * length * bits")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void short_rows(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex, uniform Order order, uniform uint rows, uniform uint length,
    uniform uint kept, uniform bool has_indices, uniform bool gives_elements, uniform bool gives_indices,
    uniform uint tile_rows, uniform uint bits)
{
    if (folded_group(group, THREADS) > (rows - 1) / tile_rows) return;
    uint row = folded_group(group, THREADS) * tile_rows, own_rows = min(tile_rows, rows - row);
    Tile tile = { true, thread, row, 0, TILE - own_rows * length, length, kept };
    Items tags = Steps.interleaved(thread);
    for (uint shift = 0; shift < bits + 16; shift += 16) {
        Items next;  // the tag of the element that started at each place
        if (shift < bits) {
            [unroll] for (uint item = 0; item < ITEMS; item++) {
                next[item] = tile.tag(item, bits_from(order.key(load_element(elements, tile.address(item))), shift));
            }
        } else {
            [unroll] for (uint item = 0; item < ITEMS; item++) {
                next[item] = tile.tag(item, tile.place(item) / length);
            }
        }
        uint row_bits = firstbithigh(2 * own_rows - 1);
        tags = tile.sorted(tile.fetched(next, tags), shift < bits ? min(bits - shift, 16) : row_bits);
    }
    if (gives_elements) tile.move_elements(tags);
    if (gives_indices) tile.move_indices(tags, has_indices);
}

// One pass over long rows, with the counts of `sort_count_digits`. Unless `is_scanned`, it adds up the runs itself.
[kernel_name("sort_scatter_digits")] [domain("ops")] [status("internal")] [grid("fold(rows * tiles * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void scatter_digits(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex, uniform Order order, uniform uint rows, uniform uint length,
    uniform uint kept, uniform bool has_indices, uniform bool gives_elements, uniform bool gives_indices,
    [shape("rows, tiles, 256")] uniform StructuredBuffer<uint> tile_counts,
    [shape("rows, runs, 256")] uniform StructuredBuffer<uint> run_counts, uniform bool is_scanned,
    uniform uint tiles, uniform uint run_tiles, uniform uint runs, uniform uint shift, uniform uint digit_bits)
{
    uint number = folded_group(group, THREADS), row = number / tiles, in_row = number % tiles;
    if (row >= rows) return;
    uint skipped, start = tile_start(in_row, length, skipped);
    Tile tile = { false, thread, row, start, skipped, length, kept };
    Items tags;
    [unroll] for (uint item = 0; item < ITEMS; item++) {
        uint digit = bits_from(order.key(load_element(elements, tile.address(item))), shift) & (1u << digit_bits) - 1;
        tags[item] = tile.tag(item, digit);
    }

    // How many have this thread's digit: in the row, in its earlier tiles, and in this one.
    uint first = row * runs * DIGITS + thread, own_run = in_row / run_tiles, in_all = 0;
    uint before = in_row % run_tiles != 0 ? tile_counts[(number - 1) * DIGITS + thread] : 0;
    uint own = tile_counts[number * DIGITS + thread] - before;
    if (is_scanned) {
        in_all = run_counts[first + (runs - 1) * DIGITS];
        if (own_run != 0) before += run_counts[first + (own_run - 1) * DIGITS];
    } else {
        for (uint run = 0; run < runs; run++) {
            uint count = run_counts[first + run * DIGITS];
            in_all += count;
            if (run < own_run) before += count;
        }
    }
    offsets[thread] = Steps.sum_before(in_all - own, thread) + before - skipped;

    tags = tile.sorted(tags, digit_bits);
    // This adds 0, which the driver cannot know. So it loads the elements again, where NVIDIA's would hold them and
    // their places in registers throughout the sort, and take a sixth longer.
    tile.thread += tags[0] >> 31;
    if (gives_elements) tile.move_elements(tags);
    if (gives_indices) tile.move_indices(tags, has_indices);
}
