// The backward of max pooling over planes [outer, depth, height, width] whose windows barely overlap.
//
// Few inputs get a gradient, so a thread takes windows rather than inputs, and adds to a region of the
// result in shared memory. Windows that overlap take turns, which fixes the order of every sum.
import attributes;
import "../common/elements";
import "../common/regions";
import "../common/stage";
import "../common/window";
import storage;
#include "../common/grid.slangh"

// The most windows that hold one input, along each axis.
[SpecializationConstant] const uint turns_z = 1;
[SpecializationConstant] const uint turns_y = 1;
[SpecializationConstant] const uint turns_x = 1;
[SpecializationConstant] const uint windows_per_thread = 1;
// Regions for each workgroup. It loads the windows of one while it stores the one before.
[SpecializationConstant] const uint rounds = 1;

static const uint TURNS = turns_z * turns_y * turns_x;
// With nothing to add up, a gradient is only moved.
static const bool VERBATIM = TURNS == 1 && source_format == result_format;

#define WINDOWS_SHAPE \
    "result_count / (z_inputs * y_inputs * x_inputs), z_outputs_value, y_outputs_value, x_outputs_value"
// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape(WINDOWS_SHAPE)] RWByteAddressBuffer source;
[buffer("i32", "")] [shape(WINDOWS_SHAPE)] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape("result_count")] [overwrites] RWByteAddressBuffer result;
[[vk::push_constant]] Regions push;

struct Windows {
    Region region;
    uint words[windows_per_thread];
    uint winners[windows_per_thread];

    static Windows fetch(uint number, uint thread) {
        Windows windows;
        windows.region = push.get(number);
        [unroll] for (uint own = 0; own < windows_per_thread; own++) {
            uint offset = own * group_size + thread, window = windows.region.windows.first + offset;
            windows.words[own] = windows.winners[own] = 0;
            if (offset >= windows.region.windows.count) continue;
            windows.words[own] = Elements(source, source_format).fetch(window, 1).x;
            windows.winners[own] = load_u32(indices, window);
        }
        return windows;
    }
}

struct Term {
    uint entry;
    uint turn;
    float value;
}

// The stage is `paired` only if terms are VERBATIM.
void place(Region region, uint entry, float value) {
    uint element = entry + (region.results.first & 4);
    if (paired) merge_into_staged(element / 2, asuint(value) >> (~element & 1) * 16);
    else set_staged(entry, value);
}

[kernel_name("max_pool_sparse_backward")] [domain("nn")] [status("internal")] [tune_family("pool_sparse")]
[grid(GROUPS("ceil_div(result_count, length * rounds)"))] [shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint first = group_number(group) * rounds;
    if (!push.has(first)) return;
    Windows windows = Windows.fetch(first, thread);
    [loop] for (uint round = 0; round < rounds && push.has(first + round); round++) {
        Region region = windows.region;
        clear_stage(thread);
        Term terms[windows_per_thread];
        [unroll] for (uint own = 0; own < windows_per_thread; own++) {
            uint offset = own * group_size + thread, window = region.windows.first + offset;
            uint4 output = push.locate(window);
            uint entry = push.entry_of(region, output, windows.winners[own]);
            bool counts = all(bool2(offset < region.windows.count, entry != NO_ENTRY));
            uint turn = (output.z % turns_z * turns_y + output.y % turns_y) * turns_x + output.x % turns_x;
            float value = Elements(source, source_format, VERBATIM).decode(windows.words[own], window, 1).x;
            terms[own] = { entry, counts ? turn : TURNS, value };
        }
        if (round + 1 < rounds && push.has(first + round + 1)) windows = Windows.fetch(first + round + 1, thread);

        [unroll] for (uint turn = 0; turn < TURNS; turn++) {
            // The terms of a turn have different entries, so none need wait for another's store.
            float sums[windows_per_thread];
            [unroll] for (uint own = 0; own < windows_per_thread; own++) {
                sums[own] = terms[own].value;
                if (turn > 0 && terms[own].turn == turn) sums[own] += asfloat(staged_bits(terms[own].entry));
            }
            [unroll] for (uint own = 0; own < windows_per_thread; own++)
                if (terms[own].turn == turn) place(region, terms[own].entry, sums[own]);
            GroupMemoryBarrierWithGroupSync();
        }
        store_stage({ result, result_format, VERBATIM }, region.results.first, region.results.end(), thread);
    }
}
