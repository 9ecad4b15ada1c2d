// The screen in plain f32. A workgroup takes 128 rows through panels of 128 codes, with the next
// slice of both on its way to shared memory while the last is multiplied. A thread keeps the
// scores of OWN_ROWS rows and eight codes in registers. Its codes are all of one column.
#define HALF_VECTORS false
#define VALUES_PER_WORD "1"
#define COLUMNS_TEXT "16"
#define SMALLEST_SLICE 8
#include "screen.slangh"

// 128 or 256. Fewer threads have more rows each, which reads less shared memory but needs twice the registers.
[SpecializationConstant] const uint threads = 256;
// 32 if the biases go through shared memory too. With 0 they are read in place, so that 16 KiB is enough.
[SpecializationConstant] const uint bias_quads = 0;

static const uint PANEL = 128, COLUMNS = 16;
static const uint ROW_THREADS = threads / COLUMNS, THREAD_CODES = PANEL / COLUMNS;
// Arrays and loops are for the most rows, as not every driver unrolls a loop that it specializes.
static const uint OWN_ROWS = PANEL / ROW_THREADS, MAX_ROWS = 16;
// Shared memory is counted in quads of four values. A stage is a slice of rows, one of codes, and the biases.
static const uint LINE_QUADS = PANEL / 4;
static const uint SLICE_QUADS = slice_dim * LINE_QUADS;
static const uint STAGE_QUADS = 2 * SLICE_QUADS + bias_quads;
static const uint COPIES = SLICE_QUADS / threads;

// Two stages. At the end it holds the keys instead: 1,024 quads, so slice_dim must be at least 8.
groupshared float4 stages[2 * STAGE_QUADS];

// One thread's share of a stage, between the buffers and shared memory.
static float4 fetched_rows[COPIES];
static float4 fetched_codes[COPIES];
static float4 fetched_biases;

void fetch(uint row_panel, uint code_panel, uint slice, uint thread) {
    let rounded_rows = storage_buffers[push.rounded_rows_index];
    let rounded_codes = storage_buffers[push.rounded_codes_index];
    let biases = storage_buffers[push.biases_index];
    uint first_row_quad = (row_panel * slice_count() + slice) * SLICE_QUADS + thread;
    uint first_code_quad = (code_panel * slice_count() + slice) * SLICE_QUADS + thread;
    [unroll] for (uint copy = 0; copy < COPIES; copy++) {
        fetched_rows[copy] = load_f32x4(rounded_rows, 4 * (first_row_quad + copy * threads));
        fetched_codes[copy] = load_f32x4(rounded_codes, 4 * (first_code_quad + copy * threads));
    }
    if (thread < bias_quads) fetched_biases = load_f32x4(biases, code_panel * PANEL + 4 * thread);
}

void deliver(uint stage, uint thread) {
    [unroll] for (uint copy = 0; copy < COPIES; copy++) {
        stages[stage + copy * threads + thread] = fetched_rows[copy];
        stages[stage + SLICE_QUADS + copy * threads + thread] = fetched_codes[copy];
    }
    if (thread < bias_quads) stages[stage + 2 * SLICE_QUADS + thread] = fetched_biases;
}

struct Scores {
    float values[MAX_ROWS][THREAD_CODES];

    [mutating]
    void start(uint stage, uint code_panel, uint column) {
        [ForceUnroll] for (uint code = 0; code < THREAD_CODES; code++) {
            uint quad = code / 4 * COLUMNS + column;
            float4 biases;
            if (bias_quads != 0) biases = stages[stage + 2 * SLICE_QUADS + quad];
            else biases = load_f32x4(storage_buffers[push.biases_index], code_panel * PANEL + 4 * quad);
            [ForceUnroll] for (uint row = 0; row < MAX_ROWS; row++) values[row][code] = biases[code % 4];
        }
    }

    [mutating]
    void add_products(uint line, uint row_thread, uint column) {
        float4 rows[MAX_ROWS / 4], codes[THREAD_CODES / 4];
        [ForceUnroll] for (uint quad = 0; quad < MAX_ROWS / 4; quad++)
            rows[quad] = stages[line + quad % (OWN_ROWS / 4) * ROW_THREADS + row_thread];
        [ForceUnroll] for (uint quad = 0; quad < THREAD_CODES / 4; quad++)
            codes[quad] = stages[line + SLICE_QUADS + quad * COLUMNS + column];
        [ForceUnroll] for (uint row = 0; row < MAX_ROWS; row++)
            [ForceUnroll] for (uint code = 0; code < THREAD_CODES; code++)
                values[row][code] = mad(rows[row / 4][row % 4], codes[code / 4][code % 4], values[row][code]);
    }
}

void finish_rows(
    float lowest[MAX_ROWS], float second[MAX_ROWS], uint2 share, uint row_thread, uint column, uint thread) {
    [ForceUnroll] for (uint row = 0; row < MAX_ROWS; row += 4) {
        if (row >= OWN_ROWS) continue;
        uint quad = column * LINE_QUADS + row / 4 * ROW_THREADS + row_thread;
        stages[quad] = float4(lowest[row], lowest[row + 1], lowest[row + 2], lowest[row + 3]);
        stages[COLUMNS * LINE_QUADS + quad] = float4(second[row], second[row + 1], second[row + 2], second[row + 3]);
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread >= PANEL) return;
    float2 keys[COLUMNS];
    [ForceUnroll] for (uint each = 0; each < COLUMNS; each++) {
        uint quad = each * LINE_QUADS + thread / 4;
        keys[each] = float2(stages[quad][thread % 4], stages[COLUMNS * LINE_QUADS + quad][thread % 4]);
    }
    finish_row<COLUMNS>(share.x + thread, share.y, keys);
}

[kernel_name("vq_assign_screen")] [domain("ml")] [variant("portable")] [status("internal")]
[work(SCREEN_WORK)]
[grid("padded_rows / 128 * threads, ceil_div(padded_codes, split_codes)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    // Neighbouring threads pair up on both the rows and the codes that they read, which halves
    // the time that shared memory takes to serve them.
    uint row_thread = (thread & 1) | (thread >> 3 & 2) | thread >> 6 << 2;
    uint column = (thread >> 1 & 7) | (thread >> 2 & 8);
    uint2 share = share_of(workgroup.xy, PANEL), panels = codes_of(share.y) / PANEL;
    if (selective && !SELECTION.has(share.x)) return;
    uint row_panel = stored_at(share.x) / PANEL, stage = 0;
    float lowest[MAX_ROWS], second[MAX_ROWS];
    [ForceUnroll] for (uint row = 0; row < MAX_ROWS; row++) lowest[row] = second[row] = OMITTED;

    fetch(row_panel, panels.x, 0, thread);
    deliver(stage, thread);
    GroupMemoryBarrierWithGroupSync();
    for (uint code_panel = panels.x; code_panel < panels.y; code_panel++) {
        Scores scores;
        scores.start(stage, code_panel, column);
        for (uint slice = 0; slice < slice_count(); slice++) {
            bool is_last = slice + 1 == slice_count();
            fetch(row_panel, min(code_panel + uint(is_last), panels.y - 1), is_last ? 0 : slice + 1, thread);
            [unroll] for (uint line = 0; line < slice_dim; line++)
                scores.add_products(stage + line * LINE_QUADS, row_thread, column);
            stage = STAGE_QUADS - stage;
            deliver(stage, thread);
            GroupMemoryBarrierWithGroupSync();
        }
        [ForceUnroll] for (uint row = 0; row < MAX_ROWS; row++) {
            float least = 0;
            [ForceUnroll] for (uint code = 0; code < THREAD_CODES; code++) {
                least = code % codes_per_key == 0 ? scores.values[row][code] : min(least, scores.values[row][code]);
                uint group = (code_panel - panels.x) * (THREAD_CODES / codes_per_key) + code / codes_per_key;
                if ((code + 1) % codes_per_key == 0)
                    keep_two_lowest(lowest[row], second[row], least, group, push.group_mask);
            }
        }
    }
    finish_rows(lowest, second, share, row_thread, column, thread);
}
