// After the codes have moved, finds the rows whose nearest code may have changed, for a selective screen.
//
// A row's clearance, in its facts, shrinks by its own code's shift and by the largest of any, which `shifts` has last.
// `rounded_rows` has room for a second copy. Where few of a workgroup's rows need a screen, they are packed there.
// `packed` has a bit for each row that is, so that a copy which still holds them all is used again.
// The caller zeroes the first word of `selection`.
import attributes;
import normalization;
import selection;
import storage;

[SpecializationConstant] const bool half_vectors = false;

struct PushConstants {
    [buffer("u32", "68")] uint normalization_index;
    [buffer("f32", "")] [shape("num_codes + 1")] uint shifts_index;
    [buffer("i32", "first_row + rows")] uint indices_index;
    [buffer("u32", "4 * padded_rows")] uint row_facts_index;
    [buffer("u32", "2 * padded_rows * padded_dim / (half_vectors ? 2 : 1)")] uint rounded_rows_index;
    [buffer("u32", "1 + padded_rows + padded_rows / (half_vectors ? 16 : 128)")] uint selection_index;
    [buffer("u32", "8 * ceil_div(rows, 256)")] uint packed_index;
    uint first_row;
    uint rows;
    uint padded_rows;
    uint padded_dim;
    uint num_codes;
    uint is_fresh;  // whether the rows have not been screened since they were rounded
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 256, MASK_WORDS = THREADS / 32;
// Beyond this share, packing the rows takes longer than screening the others too.
static const float MAX_PACKED_SHARE = 0.625;
// The rows of the last copy stay in the next if it grows by no more than this, since much the same ones tend to return.
static const float MAX_JOINED_SHARE = 1.25;
// Makes up for the rounding of a subtraction.
static const float ROUND_DOWN = 1 - 1.0 / 1048576;
// Loaded before any is stored, so that their latencies overlap.
static const uint BATCH = 4;

groupshared uint chosen_rows[THREADS];
// A bit for each row: of those that need a screen, and of those in the copy.
groupshared uint masks[2][MASK_WORDS];
groupshared uint first_panel;

bool has_lost_its_clearance(uint row) {
    let shifts = storage_buffers[push.shifts_index];
    uint code = min(load_u32(storage_buffers[push.indices_index], push.first_row + row), push.num_codes);
    float largest = load_f32(shifts, push.num_codes), shift = min(load_f32(shifts, code), largest) + largest;
    float loss = shift * load_f32(storage_buffers[push.normalization_index], SCALE);
    float clearance = max(ROUND_DOWN * load_f32(storage_buffers[push.row_facts_index], 4 * row + 3) - loss, 0);
    if (shift >= UNBOUNDED_SHIFT) clearance = 0;
    store_f32(storage_buffers[push.row_facts_index], 4 * row + 3, clearance);
    return clearance == 0 && (shift > 0 || push.is_fresh != 0);
}

// Copies the chosen rows to the panels from `first_copy`. It moves four words of f16 at a time, or one of f32.
void pack(uint first_copy, uint panels, uint chosen_count, uint thread) {
    let rounded = storage_buffers[push.rounded_rows_index];
    uint panel = panel_rows(half_vectors), run = half_vectors ? 2 : 1;
    uint row_units = push.padded_dim / (half_vectors ? 8 : 1), units = panels * panel * row_units;
    for (uint first = thread; first < units; first += BATCH * THREADS) {
        uint4 words[BATCH];
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint unit = min(first + step * THREADS, units - 1), within = unit % (panel * row_units);
            uint line = within / run % panel;
            uint row = chosen_rows[min(unit / (panel * row_units) * panel + line, chosen_count - 1)];
            uint source = row / panel * panel * row_units + within - line * run + row % panel * run;
            if (half_vectors) words[step] = load_u32x4(rounded, 4 * source);
            else words[step] = load_u32(rounded, source);
        }
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint unit = first + step * THREADS, target = first_copy * row_units + unit;
            if (unit >= units) continue;
            if (half_vectors) store_u32x4(rounded, 4 * target, words[step]);
            else store_u32(rounded, target, words[step].x);
        }
    }
}

[kernel_name("vq_select_rows")] [domain("ml")] [status("internal")]
[grid("fold(padded_rows)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    let selection = Selection(storage_buffers[push.selection_index], panel_rows(half_vectors), push.padded_rows);
    uint first = folded_group(workgroup, THREADS) * THREADS, row = first + thread, panel = selection.panel_rows;
    if (first >= push.rows) return;
    let packed = storage_buffers[push.packed_index];
    if (thread < MASK_WORDS) {
        masks[0][thread] = 0;
        masks[1][thread] = push.is_fresh != 0 ? 0 : load_u32(packed, first / 32 + thread);
    }
    GroupMemoryBarrierWithGroupSync();
    if (row < push.rows) {
        if (has_lost_its_clearance(row)) InterlockedOr(masks[0][thread / 32], 1u << (thread % 32));
    }
    GroupMemoryBarrierWithGroupSync();

    // Of the rows that need a screen, and of those together with the copy's.
    uint2 counts = 0, places = 0;
    uint missing = 0;
    [ForceUnroll] for (uint word = 0; word < MASK_WORDS; word++) {
        uint2 bits = uint2(masks[0][word], masks[0][word] | masks[1][word]);
        uint earlier = word < thread / 32 ? 0xffffffff : word == thread / 32 ? (1u << (thread % 32)) - 1 : 0;
        counts += countbits(bits);
        places += countbits(bits & earlier);
        missing |= bits.y & ~masks[1][word];
    }
    uint2 panel_counts = (counts + panel - 1) / panel;
    bool is_joined = panel_counts.y <= MAX_JOINED_SHARE * panel_counts.x, is_reused = is_joined && missing == 0;
    uint chosen_count = is_joined ? counts.y : counts.x;
    uint chosen = masks[0][thread / 32] | (is_joined ? masks[1][thread / 32] : 0);
    if ((chosen >> (thread % 32) & 1) != 0) chosen_rows[is_joined ? places.y : places.x] = row;

    uint own_rows = min(push.rows - first, THREADS), panels = (chosen_count + panel - 1) / panel;
    bool is_packed = panels * panel <= MAX_PACKED_SHARE * own_rows;
    if (!is_packed) panels = (own_rows + panel - 1) / panel;
    if (thread % 32 == 0) store_u32(packed, row / 32, is_packed ? chosen : 0);
    if (thread == 0) selection.buffer.InterlockedAdd(0, panels, first_panel);
    GroupMemoryBarrierWithGroupSync();
    uint first_stored = first + (is_packed ? push.padded_rows : 0);
    if (thread < panels)
        store_u32(selection.buffer, selection.panel_word(first_panel + thread), first_stored / panel + thread);
    if (thread >= (is_packed ? chosen_count : own_rows)) row = NO_ROW;
    else if (is_packed) row = chosen_rows[thread];
    if (thread < panels * panel) store_u32(selection.buffer, selection.row_word(first_panel * panel + thread), row);
    if (is_packed && !is_reused) pack(first_stored, panels, chosen_count, thread);
}
