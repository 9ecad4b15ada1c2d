// The backward of max pooling over planes [outer, height, width] whose windows overlap a lot.
//
// A workgroup holds a region of the result in shared memory, and each window that reaches it adds
// its gradient to the entry that its index names. So a window costs the same whatever its size. Float sums
// would depend on their order, so these are integers: a first round finds each entry's largest term, and
// the last bit of that is the entry's unit. The host keeps an entry within 128 terms, which cannot overflow.
import attributes;
import "../common/elements";
import "../common/regions";
import "../common/window";
import storage;
#include "../common/grid.slangh"

[SpecializationConstant] const uint group_size = 128;
// Vectors of four windows, and of four entries, for each thread.
[SpecializationConstant] const uint loads = 4;
[SpecializationConstant] const uint stores = 4;
// Elements to an access. It divides the number of windows.
[SpecializationConstant] const uint load_width = 4;
// Whether each vector lies in one row of windows. Otherwise it lies in two at most.
[SpecializationConstant] const bool aligned_rows = false;
// Regions for each workgroup. It loads the windows of one while it sums the one before.
[SpecializationConstant] const uint rounds = 1;

static const uint ENTRIES = group_size * stores * 4;
static const uint NAN_BITS = 0x7fc00000, FRACTION_BITS = 23;
// The keys of the least normal number, whose unit the denormals share, and of infinity.
static const uint LEAST_KEY = 0x01000000, INFINITE_KEY = 0xff000000;

// The key of each entry's largest term: its bits, with the sign moved last so that they order by magnitude.
groupshared uint largest[ENTRIES];
// In units. Where the largest term is not finite, it counts the other such terms instead.
groupshared int sums[ENTRIES];

#define WINDOWS_SHAPE \
    "result_count / (z_inputs * y_inputs * x_inputs), z_outputs_value, y_outputs_value, x_outputs_value"
// Ordinary bindings, since the push constants have no room for slots.
[buffer("f32|f16|bf16", "")] [shape(WINDOWS_SHAPE)] RWByteAddressBuffer source;
[buffer("i32", "")] [shape(WINDOWS_SHAPE)] RWByteAddressBuffer indices;
[buffer("f32|f16|bf16", "")] [shape("result_count")] [overwrites] RWByteAddressBuffer result;
[[vk::push_constant]] Regions push;

uint key_of(float value) { return (asuint(value) << 1) | (asuint(value) >> 31); }
float value_of(uint key) { return asfloat((key >> 1) | (key << 31)); }

// The unit itself may be a denormal, which a driver can flush, so these scale in two steps.
int to_units(float term, uint key) {
    float below_four = term * asfloat((~key >> 1) & 0x7f800000);
    int units = int(round(asfloat(asuint(below_four) + ((FRACTION_BITS - 1) << FRACTION_BITS))));
    return key < INFINITE_KEY ? units : int(all(bool2(key_of(term) >= INFINITE_KEY, key_of(term) != key)));
}

float from_units(int sum, uint key) {
    float scaled = asfloat(asuint(float(sum)) - (FRACTION_BITS << FRACTION_BITS)) * asfloat((key >> 1) & 0x7f800000);
    return sum == 0 ? 0 : scaled;
}

// Vectors of four successive windows.
struct Windows {
    Region region;
    uint4 words[loads * 4 / load_width];
    uint4 winners[loads * 4 / load_width];

    uint first(uint load, uint thread) { return (region.windows.first & ~3) + 4 * (load * group_size + thread); }

    static Windows fetch(uint number, uint thread) {
        Windows windows;
        windows.region = push.get(number);
        [unroll] for (uint load = 0; load < loads; load++)
        [unroll] for (uint part = 0; part < 4; part += load_width) {
            uint window = windows.first(load, thread) + part, access = (4 * load + part) / load_width;
            windows.words[access] = 0;
            windows.winners[access] = NO_ENTRY;
            if (window >= windows.region.windows.end()) continue;
            windows.words[access] = Elements(source, source_format).fetch(window, load_width);
            windows.winners[access] = Elements(indices, WORD).fetch(window, load_width);
        }
        return windows;
    }
}

// The gradients of one such vector. Neighbours mostly name the same entry, and then make one term.
struct Terms {
    uint4 entries;
    float4 values;

    static Terms of(Windows windows, uint load, uint thread) {
        Terms terms = { uint4(NO_ENTRY), float4(0) };
        uint first = windows.first(load, thread);
        if (first >= windows.region.windows.end()) return terms;
        uint4 left = push.locate(first), right = push.locate(first + 3);
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            uint window = first + part, access = (4 * load + part) / load_width;
            bool is_left = part == 0 || aligned_rows || (part < 3 && left.x + part < push.x.outputs.value);
            uint4 output = select(bool4(is_left), left + uint4(part, 0, 0, 0), right - uint4(3 - part, 0, 0, 0));
            terms.entries[part] = push.entry_of(windows.region, output, windows.winners[access][part % load_width]);
            float4 values = Elements(source, source_format).decode(windows.words[access], window, load_width);
            terms.values[part] = values[part % load_width];
            [ForceUnroll] for (uint earlier = 0; earlier < 3; earlier++) {
                bool joins = earlier < part && terms.entries[earlier] == terms.entries[part];
                terms.values[earlier] = joins ? terms.values[earlier] + terms.values[part] : terms.values[earlier];
                terms.entries[part] = joins ? NO_ENTRY : terms.entries[part];
            }
        }
        return terms;
    }
}

float4 sums_at(uint entry) {
    uint4 keys;
    int4 units;
    float4 values;
    [ForceUnroll] for (uint part = 0; part < 4; part++) keys[part] = largest[entry + part];
    [ForceUnroll] for (uint part = 0; part < 4; part++) units[part] = sums[entry + part];
    [ForceUnroll] for (uint part = 0; part < 4; part++) values[part] = from_units(units[part], keys[part]);
    [branch] if (max(max(keys.x, keys.y), max(keys.z, keys.w)) >= INFINITE_KEY) {
        [ForceUnroll] for (uint part = 0; part < 4; part++)
            if (keys[part] >= INFINITE_KEY) values[part] = units[part] == 0 ? value_of(keys[part]) : asfloat(NAN_BITS);
    }
    return values;
}

[kernel_name("max_pool_scattered_backward")] [domain("nn")] [status("internal")] [tune_family("pool_scattered")]
[grid(GROUPS("ceil_div(result_count, length * rounds)"))] [shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint first = group_number(group) * rounds;
    if (!push.has(first)) return;
    Windows windows = Windows.fetch(first, thread);
    [loop] for (uint round = 0; round < rounds && push.has(first + round); round++) {
        // A thread clears the entries that it reads at the end, so that needs no barrier.
        [unroll] for (uint store = 0; store < stores; store++) {
            uint entry = (store * group_size + thread) * 4;
            [ForceUnroll] for (uint part = 0; part < 4; part++) largest[entry + part] = LEAST_KEY;
            [ForceUnroll] for (uint part = 0; part < 4; part++) sums[entry + part] = 0;
        }
        GroupMemoryBarrierWithGroupSync();
        Span results = windows.region.results;
        Terms terms[loads];
        [unroll] for (uint load = 0; load < loads; load++) terms[load] = Terms.of(windows, load, thread);
        if (round + 1 < rounds && push.has(first + round + 1)) windows = Windows.fetch(first + round + 1, thread);

        [unroll] for (uint load = 0; load < loads; load++)
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            uint entry = terms[load].entries[part];
            if (entry != NO_ENTRY) InterlockedMax(largest[entry], key_of(terms[load].values[part]));
        }
        GroupMemoryBarrierWithGroupSync();

        [unroll] for (uint load = 0; load < loads; load++)
        [ForceUnroll] for (uint part = 0; part < 4; part++) {
            uint entry = terms[load].entries[part];
            if (entry != NO_ENTRY) InterlockedAdd(sums[entry], to_units(terms[load].values[part], largest[entry]));
        }
        GroupMemoryBarrierWithGroupSync();

        [unroll] for (uint store = 0; store < stores; store++) {
            uint entry = (store * group_size + thread) * 4, element = (results.first & ~3) + entry;
            if (element < results.end())
                Elements(result, result_format).store_four(element, sums_at(entry), results.first, results.end());
        }
    }
}
