// Forward pooling of [outer, depth, height, width, inner] with large or adaptive windows, in two steps.
//
// A thread first reduces a strip: a few neighbouring elements, side by side, straight from memory. In planes those
// are columns, which it follows down the rows of a window. With an inner axis they are channels, and it takes a share
// of one window. The strips meet in shared memory, where a thread merges those of each result.
import attributes;
import "../common/elements";
import "../common/reduction";
import "../common/window";
import storage;
#include "../common/grid.slangh"

[SpecializationConstant] const uint group_size = 128;
[SpecializationConstant] const bool volumetric = false;
[SpecializationConstant] const bool interleaved = false;
// A strip's elements, which are whole words, and those of an access. With 1, 16-bit rows may start in mid-word.
[SpecializationConstant] const uint lanes = 4;
[SpecializationConstant] const uint load_width = 4;
// The taps whose loads a thread has in flight.
[SpecializationConstant] const uint batch = 4;
// If `interleaved`, the threads that take a window's columns by turns: a power of two.
[SpecializationConstant] const uint threads_per_output = 1;

static const uint PER_WORD = 1 + uint(source_format != WORD), WORDS = lanes / PER_WORD;
static const bool SHIFTS = load_width < PER_WORD;
// Whether a strip is whole windows, and has nothing to meet: `interleaved`, with one thread to an output.
static const bool IS_WHOLE = uint(interleaved) == threads_per_output;
groupshared int strip_bits[IS_WHOLE ? 4 : group_size * lanes];
groupshared int strip_positions[uint(IS_WHOLE) + uint(packs_positions) > 0 ? 4 : group_size * lanes];

#define RESULT_SHAPE "outer, z_outputs_value, y_outputs_value, x_outputs_value, inner_value"
// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape("outer, z_inputs, y_inputs, x_inputs, inner_value")] RWByteAddressBuffer source;
[buffer("i32", "")] [shape(RESULT_SHAPE)] [overwrites] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape(RESULT_SHAPE)] [overwrites] RWByteAddressBuffer result;

struct PushConstants {
    uint outer;
    uint results_per_group;  // whole rows of planes, or whole strips of channels
    float divisor_override;
    FastDivisor inner;
    FastDivisor strips;  // in a row of a plane
    DenseAxis z;
    DenseAxis y;
    DenseAxis x;
};
[[vk::push_constant]] PushConstants push;

Elements elements(uint operation) { return { source, source_format, operation != SUM }; }
uint inner() { return interleaved ? push.inner.value : 1; }
uint plane_size() { return push.z.inputs * push.y.inputs * push.x.inputs; }
bool has_positions(uint operation) { return operation == FIRST_MAX && !packs_positions; }

struct Window {
    Box box;
    uint left;
    float counted;

    // `row` counts the rows of results over all planes.
    static Window of(uint row, uint column, uint channel) {
        uint y = push.y.outputs.split(row), z = volumetric ? push.z.outputs.split(row) : 0;
        Span across = push.x.get().taps(column), down = push.y.get().taps(y), deep = { 0, 1 };
        if (volumetric) deep = push.z.get().taps(z);
        uint corner = (deep.first * push.y.inputs + down.first) * push.x.inputs + across.first;
        uint3 size = uint3(across.count, down.count, deep.count);
        uint2 pitches = uint2(push.x.inputs, push.y.inputs * push.x.inputs);
        float counted = push.x.get().counted(column) * push.y.get().counted(y);
        if (volumetric) counted *= push.z.get().counted(z);
        return { { row * plane_size() * inner() + channel, inner(), corner, size, pitches }, across.first, counted };
    }

    static Window of(uint element) {
        uint channel = interleaved ? push.inner.split(element) : 0, column = push.x.outputs.split(element);
        return of(element, column, channel);
    }
}

// One tap of each lane.
struct Taps {
    uint words[5];

    // A strip may reach beyond its row, and so beyond the tensor. Those lanes are never merged.
    static Taps fetch(uint element) {
        Taps taps;
        uint count = push.outer * plane_size() * inner();
        [unroll] for (uint word = 0; word < 5; word++) taps.words[word] = 0;
        if (SHIFTS) {
            [unroll] for (uint word = 0; word <= WORDS; word++)
                taps.words[word] = elements(SUM).fetch_word(element, word, count);
            return taps;
        }
        [unroll] for (uint lane = 0; lane < lanes; lane += load_width) {
            uint first = lane == 0 ? element : min(element + lane, count - load_width);
            uint4 found = elements(SUM).fetch(first, load_width);
            [unroll] for (uint word = 0; word < load_width / PER_WORD; word++)
                taps.words[lane / PER_WORD + word] = found[word];
        }
        return taps;
    }

    int bits(uint operation, uint element, uint lane) {
        uint word = words[lane / PER_WORD];
        if (SHIFTS) word = shifted_pair(word, words[lane / PER_WORD + 1], element);
        return tap_bits(operation, elements(operation), word, 0, 2)[lane % PER_WORD];
    }
}

struct Strip {
    Partial partials[lanes];

    // Takes in `count` taps that lie `step` positions apart.
    [mutating]
    void add_line(uint operation, uint origin, uint position, uint count, uint step) {
        [loop] for (uint done = 0; done < count; done += batch, position += batch * step) {
            Taps taps[batch];
            uint first = origin + position * inner();
            [unroll] for (uint tap = 0; tap < batch; tap++)
                if (tap == 0 || done + tap < count) taps[tap] = Taps.fetch(first + tap * step * inner());
            [unroll] for (uint tap = 0; tap < batch; tap++) {
                if (tap > 0 && done + tap >= count) continue;
                [unroll] for (uint lane = 0; lane < lanes; lane++) {
                    int bits = taps[tap].bits(operation, first + tap * step * inner(), lane);
                    partials[lane].append(operation, Partial.of_bits(operation, bits, position + tap * step, true));
                }
            }
        }
    }
}

// The result of a whole window, and its position.
float finish(uint operation, Partial whole, Window window, out uint position) {
    float value = whole.value(operation);
    position = whole.winner();
    if (operation == SUM) return value * average_weight(push.divisor_override, window.counted);
    if (is_unsettled(operation, value)) position = window.box.settle(elements(operation), value);
    return value;
}

void store_strip(uint operation, Strip strip, Window window, uint element) {
    [unroll] for (uint first = 0; first < lanes; first += 4) {
        float4 values = 0;
        uint4 positions = 0;
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            if (part < lanes) values[part] = finish(operation, strip.partials[first + part], window, positions[part]);
            window.box.origin++;
        }
        Elements(result, result_format, operation != SUM).store(element + first, min(lanes, 4), values);
        if (operation == FIRST_MAX) Elements(indices, WORD).store(element + first, min(lanes, 4), asfloat(positions));
    }
}

// In planes, a strip's positions are those of column 0.
void reduce_strip(uint operation, uint start, uint end, uint thread) {
    uint slots = group_size / threads_per_output, member = thread / slots, row = thread;
    uint left = interleaved ? 0 : push.strips.split(row) * lanes;
    if (start + (interleaved ? thread % slots * lanes : row * push.x.outputs.value) >= end) return;
    Window window;
    if (interleaved) window = Window.of(start + thread % slots * lanes);
    else window = Window.of(push.x.outputs.divide(start) + row, 0, 0);
    Box box = window.box;
    Strip strip;
    [unroll] for (uint lane = 0; lane < lanes; lane++) strip.partials[lane] = Partial.empty(operation);
    [loop] for (uint slice = 0; slice < box.size.z; slice++) {
        uint corner = box.corner + slice * box.pitches.y;
        if (!interleaved) strip.add_line(operation, box.origin + left, corner, box.size.y, box.pitches.x);
        uint share = (box.size.x + threads_per_output - 1 - member) / threads_per_output;
        [loop] for (uint line = 0; interleaved && line < box.size.y; line++)
            strip.add_line(operation, box.origin, corner + line * box.pitches.x + member, share, threads_per_output);
    }
    if (IS_WHOLE) return store_strip(operation, strip, window, start + thread * lanes);
    [unroll] for (uint lane = 0; lane < lanes; lane++) {
        strip_bits[thread * lanes + lane] = strip.partials[lane].bits;
        if (has_positions(operation)) strip_positions[thread * lanes + lane] = strip.partials[lane].position;
    }
}

float merge_strips(uint operation, uint start, uint element) {
    Window window = Window.of(element);
    uint first = element - start, count = threads_per_output, step = group_size / threads_per_output * lanes;
    if (!interleaved) {
        first = push.x.outputs.divide(first) * push.strips.value * lanes + window.left;
        count = window.box.size.x;
        step = 1;
    }
    Partial whole = Partial.empty(operation);
    for (uint strip = 0; strip < count; strip++) {
        uint entry = first + strip * step;
        Partial share = { strip_bits[entry], has_positions(operation) ? strip_positions[entry] : 0 };
        whole.merge(operation, share.moved(operation, interleaved ? 0 : window.left + strip));
    }
    uint position;
    float value = finish(operation, whole, window, position);
    if (operation == FIRST_MAX) store_u32(indices, element, position);
    return value;
}

void pool(uint operation, uint3 group, uint thread) {
    uint count = push.outer * push.z.outputs.value * push.y.outputs.value * push.x.outputs.value * inner();
    uint start = group_number(group) * push.results_per_group, end = min(start + push.results_per_group, count);
    if (start >= end) return;
    reduce_strip(operation, start, end, thread);
    if (IS_WHOLE) return;
    GroupMemoryBarrierWithGroupSync();

    // A thread has the results of a whole word.
    Elements target = { result, result_format, operation != SUM };
    uint per_word = target.per_word(), first = (start / per_word + thread) * per_word;
    [loop] for (uint element = first; element < end; element += group_size * per_word) {
        float2 values = 0;
        [ForceUnroll] for (uint part = 0; part < 2; part++)
            if (part < per_word && element + part - start < end - start)
                values[part] = merge_strips(operation, start, element + part);
        if (per_word == 1) target.store(element, 1, values.x);
        else target.store_pair(element, values, start, end);
    }
}

#define STRIPS(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_strips")] \
    [grid(GROUPS("ceil_div(outer * z_outputs_value * y_outputs_value * x_outputs_value * inner_value, " \
                 "results_per_group)"))] \
    [shader("compute")] [numthreads(group_size, 1, 1)]

STRIPS("avg_pool_strips")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, group, thread); }

STRIPS("max_pool_strips")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, group, thread); }

STRIPS("argmax_pool_strips")
void with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(FIRST_MAX, group, thread); }
