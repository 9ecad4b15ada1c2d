// The part of a row that one workgroup sorts.
module tile_size;

// With a word for each digit, a tile fills the shared memory that every device has. Each thread looks after one digit.
// An odd ITEMS spreads the threads over the banks. hostrt/ops/radix.py has the same numbers.
public static const uint THREADS = 256, ITEMS = 15, TILE = THREADS * ITEMS, DIGITS = THREADS;

// Where a tile of a long row starts, and how many of its first places it skips. A row's last tile reaches back into the
// one before, so that every place can be loaded with no test.
public uint tile_start(uint tile, uint length, out uint skipped) {
    uint start = min(tile * TILE, length - TILE);
    skipped = tile * TILE - start;
    return start;
}
