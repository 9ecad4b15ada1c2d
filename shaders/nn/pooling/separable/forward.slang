// Forward pooling of [outer, height, width, inner] with large fixed windows that overlap, in one pass.
//
// A quad is four elements: successive channels if `interleaved`, otherwise successive columns. A workgroup
// takes tiles that span the whole width. Each thread reduces one column of quads downwards, into shared memory,
// and then reduces four neighbouring windows across. Either way a window costs about three steps, whatever its size.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/stage";
import "../common/window";
import storage;
#include "../common/grid.slangh"

[SpecializationConstant] const uint kernel_y = 1;
[SpecializationConstant] const uint kernel_x = 1;
[SpecializationConstant] const uint stride_y = 1;
[SpecializationConstant] const uint stride_x = 1;
[SpecializationConstant] const uint padding_y = 0;
[SpecializationConstant] const uint padding_x = 0;

// If `interleaved`, a tile's rows and its threads across are multiples of four.
[SpecializationConstant] const bool interleaved = false;
[SpecializationConstant] const uint tile_rows = 4;
[SpecializationConstant] const uint depth = 1;  // a tile's quads along the inner axis
// Elements to an access. Each divides the length of its tensor's last axis.
[SpecializationConstant] const uint load_width = 4;
[SpecializationConstant] const uint store_width = 4;
// Narrow stores fill sectors slowly. A workgroup's planar results are one range, which can leave through shared memory.
static const bool WHOLE_ROWS = stores > 0;
// The larger of INPUT_ROWS and INPUT_COLUMNS. It sizes an array, so the host works it out.
[SpecializationConstant] const uint longest_line = 4;

static const uint INPUT_ROWS = (tile_rows - 1) * stride_y + kernel_y, INPUT_COLUMNS = 3 * stride_x + kernel_x;
// A Partial's position is row * LINE_LIMIT + column, counted from the first tap that the thread sees on each axis.
static const uint LINE_LIMIT = 32;
// A row of reduced columns has a quad for each thread, and then blank ones that stand for the padding.
static const uint PITCH = group_size + depth;

groupshared int4 column_bits[tile_rows * PITCH];
groupshared uint column_rows[packs_positions ? 4 : tile_rows * PITCH];  // where each maximum lies, a byte to an element

struct PushConstants {
    [buffer("f32|f16|bf16", "")] [shape("source_count")] uint source_index;
    [buffer("i32", "")] [shape("result_count")] [overwrites] uint indices_index;
    [buffer("f32|f16|bf16", "")] [shape("result_count")] [overwrites] uint result_index;
    uint source_count;
    uint result_count;
    uint tiles;
    uint tiles_per_group;
    float divisor_override;
    uint source_size[3];  // 1, height, width
    uint result_size[3];
    uint padded_size[3];
    FastDivisor threads_across;
    // A tile's number, from its innermost digit.
    FastDivisor channel_blocks;
    FastDivisor tiles_down;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

Elements source(uint operation) { return { storage_buffers[push.source_index], source_format, operation != SUM }; }
Elements result(uint operation) { return { storage_buffers[push.result_index], result_format, operation != SUM }; }
ExactAxis y_axis() { return fixed_axis(push.source_size[1], 0, kernel_y, stride_y, padding_y, push.padded_size[1]); }
ExactAxis x_axis() { return fixed_axis(push.source_size[2], 0, kernel_x, stride_x, padding_x, push.padded_size[2]); }
bool has_rows(uint operation) { return operation == FIRST_MAX && !packs_positions; }
uint inner() { return interleaved ? push.channel_blocks.value * depth * 4 : 1; }

// The lines that a thread reduces side by side.
struct Lines {
    Partial taps[longest_line * 4];

    // Replaces each tap with the window that starts there (van Herk, Gil and Werman): lines are cut into blocks as
    // long as a window, which is then the tail of one block and the head of the next. The driver drops unread ones.
    [mutating]
    void slide(uint operation, uint length, uint kernel, bool in_order) {
        Partial heads[longest_line * 4];
        [unroll] for (uint tap = 0; tap < 4 * length; tap++) heads[tap] = taps[tap];
        [unroll] for (uint tap = 4; tap < 4 * length; tap++)
            if (tap / 4 % kernel != 0) heads[tap] = join(operation, heads[tap - 4], taps[tap], in_order);
        [unroll] for (uint step = 5; step <= 4 * length; step++) {
            uint tap = 4 * length - step;
            if ((tap / 4 + 1) % kernel != 0) taps[tap] = join(operation, taps[tap], taps[tap + 4], in_order);
        }
        [unroll] for (uint tap = 0; tap < 4 * (length - kernel + 1); tap++)
            if (tap / 4 % kernel != 0) taps[tap] = join(operation, taps[tap], heads[tap + 4 * (kernel - 1)], in_order);
    }
}

Partial join(uint operation, Partial first, Partial second, bool in_order) {
    Partial both = first;
    if (in_order) both.append(operation, second);
    else both.merge(operation, second);
    return both;
}

// A thread's place in its tile.
struct Worker {
    uint thread;
    uint image;
    uint channel;
    uint top;  // the tile's first row of results
    uint across;

    static Worker of(uint tile, uint thread, uint across) {
        uint number = tile;
        uint channel = interleaved ? (push.channel_blocks.split(number) * depth + thread % depth) * 4 : 0;
        uint top = push.tiles_down.split(number) * tile_rows;
        return { thread, number, channel, top, across };
    }

    uint element(uint size[3], uint y, uint x) { return ((image * size[1] + y) * size[2] + x) * inner() + channel; }

    // The taps of this thread's quad in a row of the tile. The driver would repeat whatever is
    // computed under a condition, so addresses are computed outside.
    void load_row(uint operation, inout Lines lines, uint row) {
        Elements elements = source(operation);
        uint outside = operation == SUM ? 0 : elements.lowest(), x = interleaved ? across : across * 4;
        uint y = top * stride_y - padding_y;
        uint first = element(push.source_size, y, x) + row * push.source_size[2] * inner();
        bool is_inside = y + row < push.source_size[1];
        if (source_format != WORD && load_width == 1) {
            uint3 found;
            [ForceUnroll] for (uint word = 0; word < 3; word++)
                found[word] = elements.fetch_word(first, word, push.source_count);
            uint4 words = 0;
            [ForceUnroll] for (uint word = 0; word < 2; word++) {
                uint pair = shifted_pair(found[word], found[word + 1], first);
                words[word] = mask_pair(pair, outside, is_inside, x + 2 * word, push.source_size[2]);
            }
            int4 bits = tap_bits(operation, elements, words, 0, 4);
            [ForceUnroll] for (uint part = 0; part < 4; part++) {
                bool real = all(bool2(is_inside, x + part < push.source_size[2]));
                lines.taps[row * 4 + part] = Partial.of_bits(operation, bits[part], row * LINE_LIMIT, real);
            }
            return;
        }
        [unroll] for (uint access = 0; access < 4; access += load_width) {
            bool real = all(bool2(is_inside, x + access < push.source_size[2]));
            uint4 words = outside;
            if (real) words = elements.fetch(first + access, load_width);
            int4 bits = tap_bits(operation, elements, words, first + access, load_width);
            [unroll] for (uint part = 0; part < load_width; part++)
                lines.taps[row * 4 + access + part] = Partial.of_bits(operation, bits[part], row * LINE_LIMIT, real);
        }
    }

    void reduce_down(uint operation) {
        Lines lines;
        [unroll] for (uint row = 0; row < INPUT_ROWS; row++) load_row(operation, lines, row);
        lines.slide(operation, INPUT_ROWS, kernel_y, true);
        [unroll] for (uint row = 0; row < tile_rows; row++) {
            int4 bits;
            uint rows = 0;
            [ForceUnroll] for (uint part = 0; part < 4; part++) {
                bits[part] = lines.taps[row * stride_y * 4 + part].bits;
                rows += uint(lines.taps[row * stride_y * 4 + part].position) / LINE_LIMIT << part * 8;
            }
            column_bits[row * PITCH + thread] = bits;
            if (has_rows(operation)) column_rows[row * PITCH + thread] = rows;
        }
    }

    // The windows of four results of one row, from the result `column` on. Without channels, only one line is used.
    Lines reduce_across(uint operation, uint row, uint column) {
        uint before = interleaved ? padding_x : (padding_x + 3) / 4, skipped = interleaved ? 0 : before * 4 - padding_x;
        uint quads = interleaved ? INPUT_COLUMNS : (skipped + INPUT_COLUMNS + 3) / 4;
        uint first = (interleaved ? column : across) * stride_x - before;
        Lines lines;
        [unroll] for (uint tap = 0; tap < 4 * INPUT_COLUMNS; tap++) lines.taps[tap] = Partial.empty(operation);
        [unroll] for (uint quad = 0; quad < quads; quad++) {
            uint owner = thread + (first + quad - across) * depth;
            uint at = row * PITCH + (first + quad < push.threads_across.value ? owner : group_size + thread % depth);
            int4 bits = column_bits[at];
            uint rows = has_rows(operation) ? column_rows[at] : 0;
            [ForceUnroll] for (uint part = 0; part < 4; part++) {
                uint tap = interleaved ? quad * 4 + part : (quad * 4 + part - skipped) * 4;
                Partial column = { bits[part], int((rows >> part * 8 & 0xff) * LINE_LIMIT) };
                if (tap < 4 * INPUT_COLUMNS) lines.taps[tap] = column.moved(operation, tap / 4);
            }
        }
        // A column on the left may hold a later tap than one on the right.
        lines.slide(operation, INPUT_COLUMNS, kernel_x, false);
        return lines;
    }

    // Rare, so the loop stays rolled.
    void settle(uint operation, inout float4 values, inout float4 positions, uint y, uint x) {
        [loop] for (uint part = 0; part < 4; part++) {
            bool4 chosen = uint4(0, 1, 2, 3) == part;
            uint4 own = select(chosen, asuint(values), 0);
            float value = asfloat(own.x | own.y | own.z | own.w);
            if (!is_unsettled(operation, value)) continue;
            Span rows = y_axis().taps(y), columns = x_axis().taps(interleaved ? x : x + part);
            uint origin = element(push.source_size, 0, 0) + (interleaved ? part : 0), width = push.source_size[2];
            uint3 size = uint3(columns.count, rows.count, 1);
            Box window = { origin, inner(), rows.first * width + columns.first, size, uint2(width, 0) };
            positions = select(chosen, asfloat(window.settle(source(operation), value)), positions);
            values = select(chosen, value, values);
        }
    }

    // Writes the quad of results at (y, x), which starts with the window `first` of the lines.
    // With `WHOLE_ROWS`, the stage's first entry is the element `origin`.
    void finish(uint operation, Lines lines, uint first, uint y, uint x, uint origin) {
        float4 values, positions;
        bool has_unsettled = false;
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            Partial window = lines.taps[interleaved ? first * stride_x * 4 + part : part * stride_x * 4];
            values[part] = window.value(operation);
            uint column = interleaved ? x : x + part;
            if (operation == SUM)
                values[part] *= average_weight(push.divisor_override, y_axis().counted(y) * x_axis().counted(column));
            uint source_y = top * stride_y - padding_y + uint(window.winner()) / LINE_LIMIT;
            uint source_x = (x - first) * stride_x - padding_x + uint(window.winner()) % LINE_LIMIT;
            positions[part] = asfloat(source_y * push.source_size[2] + source_x);
            has_unsettled |= all(bool2(is_unsettled(operation, values[part]), column < push.result_size[2]));
        }
        if (operation != SUM && has_unsettled) settle(operation, values, positions, y, x);
        if (!WHOLE_ROWS) store(result(operation), values, y, x);
        uint entry = element(push.result_size, y, x) - origin;
        [ForceUnroll] for (uint part = 0; part < 4; part++)
            if (WHOLE_ROWS && (part == 0 || x + part < push.result_size[2])) set_staged(entry + part, values[part]);
        if (operation == FIRST_MAX) store({ storage_buffers[push.indices_index], WORD }, positions, y, x);
    }

    void store(Elements target, float4 values, uint y, uint x) {
        uint first = element(push.result_size, y, x);
        [unroll] for (uint access = 0; access < 4; access += store_width) {
            float4 group = 0;
            [unroll] for (uint part = 0; part < store_width; part++) group[part] = values[access + part];
            if (x + access < push.result_size[2]) target.store(first + access, store_width, group);
        }
    }

    // With channels, four threads share four columns, and take the rows by turns.
    void pool_rows(uint operation, uint origin) {
        uint column = interleaved ? across & ~3 : across * 4, turns = interleaved ? 4 : 1;
        if (column >= push.result_size[2]) return;
        for (uint row = across % turns; row < min(tile_rows, push.result_size[1] - top); row += turns) {
            Lines lines = reduce_across(operation, row, column);
            [unroll] for (uint quad = 0; quad < turns; quad++)
                if (column + quad < push.result_size[2])
                    finish(operation, lines, quad, top + row, column + quad, origin);
        }
    }
}

uint first_result(uint tile) {
    Worker worker = Worker.of(tile, 0, 0);
    return worker.element(push.result_size, worker.top, 0);
}

void pool(uint operation, uint3 group, uint thread) {
    uint first = group_number(group) * push.tiles_per_group;
    uint end = min(first + push.tiles_per_group, push.tiles);
    if (first >= end) return;
    uint slot = thread / depth, across = push.threads_across.split(slot);
    Worker worker = Worker.of(first + slot, thread, across);
    if (first + slot < end) worker.reduce_down(operation);
    if (thread < tile_rows * depth) {
        uint blank = thread / depth * PITCH + group_size + thread % depth;
        column_bits[blank] = Partial.of_bits(operation, 0, 0, false).bits;
        if (has_rows(operation)) column_rows[blank] = 0;
    }
    GroupMemoryBarrierWithGroupSync();
    if (first + slot < end) worker.pool_rows(operation, WHOLE_ROWS ? first_result(first) & ~3 : 0);
    if (!WHOLE_ROWS) return;
    GroupMemoryBarrierWithGroupSync();
    store_stage(result(operation), first_result(first), first_result(end), thread);
}

#define SEPARABLE(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_separable")] \
    [grid(GROUPS("ceil_div(tiles, tiles_per_group)"))] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

SEPARABLE("avg_pool_separable")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

SEPARABLE("max_pool_separable")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, group, thread); }

SEPARABLE("argmax_pool_separable")
void with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(FIRST_MAX, group, thread); }
