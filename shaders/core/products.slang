// One tile of a matrix product, by a workgroup, in a fixed order. A slice of both factors is multiplied in shared
// memory while the next is on its way there.
module products;

// A factor, as lines that run along the inner axis: the rows of the left one, or the columns of the right one.
public interface IFactor<T> {
    // It is also asked for places outside the matrix. Past the last step it must give zero.
    T at(uint line, uint step);

    // Whether a line's steps are neighbours in memory. If not, the lines are.
    bool runs_along_steps() { return true; }

    // Four such neighbours, from a multiple of four on.
    vector<T, 4> four(uint line, uint step) {
        vector<T, 4> values;
        [ForceUnroll] for (uint next = 0; next < 4; next++)
            values[next] = runs_along_steps() ? at(line, step + next) : at(line + next, step);
        return values;
    }
}

static const uint SLICE_STEPS = 8;

// A thread's share of a factor's slice, between the factor and shared memory.
struct Slice<T, let SIDE : uint, let THREADS : uint> {
    static const uint QUADS = SIDE * SLICE_STEPS / 4, COPIES = (QUADS + THREADS - 1) / THREADS;
    // Two stages of both factors. Each has the SIDE lines of one step after another.
    static groupshared vector<T, 4> stages[4 * QUADS];
    vector<T, 4> values[COPIES];

    // The line and the step of one of the slice's quads.
    static uint2 place(uint quad, bool runs_along_steps) {
        if (runs_along_steps) return uint2(quad / (SLICE_STEPS / 4), quad % (SLICE_STEPS / 4) * 4);
        return uint2(quad % (SIDE / 4) * 4, quad / (SIDE / 4));
    }

    // The last four steps have their quads of lines in another order, so that stores fall in different banks.
    static uint index(uint start, uint quad, uint step) { return start + step * (SIDE / 4) + (quad ^ (step & 4)); }

    [mutating]
    void fetch<Factor : IFactor<T>>(Factor factor, uint first_line, uint first_step, uint thread) {
        [ForceUnroll] for (uint copy = 0; copy < COPIES; copy++) {
            uint2 at = place(copy * THREADS + thread, factor.runs_along_steps());
            if (QUADS >= THREADS || thread < QUADS) values[copy] = factor.four(first_line + at.x, first_step + at.y);
        }
    }

    void deliver(uint start, bool runs_along_steps, uint thread) {
        if (QUADS < THREADS && thread >= QUADS) return;
        [ForceUnroll] for (uint copy = 0; copy < COPIES; copy++) {
            uint2 at = place(copy * THREADS + thread, runs_along_steps);
            uint first = index(start, at.x / 4, at.y);
            if (!runs_along_steps) stages[first] = values[copy];
            else [ForceUnroll] for (uint next = 0; next < 4; next++)
                stages[first + next * (SIDE / 4)][at.x % 4] = values[copy][next];
        }
    }
}

// A thread's part of a tile of SIDE x SIDE. SIDE is 64 or 128, and the workgroup has 128 or 256 THREADS.
public struct Tile<T : IArithmetic, let SIDE : uint, let THREADS : uint> {
    static const uint ACROSS = 16, DOWN = THREADS / ACROSS;  // threads
    public static const uint ROWS = SIDE / DOWN, COLUMNS = SIDE / ACROSS;
    public T sums[ROWS][COLUMNS];
    uint2 corner;
    uint2 quad;

    // Where `sums[i][j]` belongs in the product. Columns come in runs of four.
    public uint row(uint i) { return corner.x + 4 * (i / 4 * DOWN + quad.x) + i % 4; }
    public uint column(uint j) { return corner.y + 4 * (j / 4 * ACROSS + quad.y) + j % 4; }

    // The tile from the row and the column of `corner` on. Every thread must make the call, with its SV_GroupIndex as
    // `thread`.
    public static This product<Left : IFactor<T>, Right : IFactor<T>>(
        Left left, Right right, uint2 corner, uint steps, uint thread)
    {
        typealias Own = Slice<T, SIDE, THREADS>;
        This tile;
        tile.corner = corner;
        // Neighbouring threads pair up on both the rows and the columns that they read, which halves the time that
        // shared memory takes to serve them.
        tile.quad.x = (thread & 1) | ((thread >> 3) & 2) | ((thread >> 6) << 2);
        tile.quad.y = ((thread >> 1) & 7) | ((thread >> 2) & 8);
        [ForceUnroll] for (uint i = 0; i < ROWS; i++)
            [ForceUnroll] for (uint j = 0; j < COLUMNS; j++) tile.sums[i][j] = T(0);
        Own lefts, rights;
        lefts.fetch(left, corner.x, 0, thread);
        rights.fetch(right, corner.y, 0, thread);
        for (uint first = 0, stage = 0; first < steps; first += SLICE_STEPS, stage ^= 2 * Own.QUADS) {
            lefts.deliver(stage, left.runs_along_steps(), thread);
            rights.deliver(stage + Own.QUADS, right.runs_along_steps(), thread);
            GroupMemoryBarrierWithGroupSync();
            lefts.fetch(left, corner.x, first + SLICE_STEPS, thread);
            rights.fetch(right, corner.y, first + SLICE_STEPS, thread);
            [unroll] for (uint step = 0; step < SLICE_STEPS; step++) tile.add_products(stage, step);
        }
        GroupMemoryBarrierWithGroupSync();  // for the next call
        return tile;
    }

    [mutating]
    void add_products(uint stage, uint step) {
        typealias Own = Slice<T, SIDE, THREADS>;
        vector<T, 4> lefts[ROWS / 4], rights[COLUMNS / 4];
        [ForceUnroll] for (uint i = 0; i < ROWS / 4; i++)
            lefts[i] = Own.stages[Own.index(stage + i * DOWN, quad.x, step)];
        [ForceUnroll] for (uint j = 0; j < COLUMNS / 4; j++)
            rights[j] = Own.stages[Own.index(stage + Own.QUADS + j * ACROSS, quad.y, step)];
        [ForceUnroll] for (uint i = 0; i < ROWS; i++)
            [ForceUnroll] for (uint j = 0; j < COLUMNS; j++)
                sums[i][j] = sums[i][j] + lefts[i / 4][i % 4] * rights[j / 4][j % 4];
    }
}
