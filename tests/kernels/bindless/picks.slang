// Kernels that pick among their resources at run time.
import attributes;

[shape("count")] RWStructuredBuffer<float> result;

StructuredBuffer<float> four[4];
StructuredBuffer<float> parts[];
StructuredBuffer<float> others[];
[shape("count")] RWStructuredBuffer<float> rows[];
[shape("count")] RWStructuredBuffer<float> halves[2];
RWStructuredBuffer<uint> tallies[];
StructuredBuffer<float> left;
StructuredBuffer<float> right;
RWByteAddressBuffer heap[];

Texture2D<float> photos[];
SamplerState samplers[];
Sampler2D<float> combined[];
RWTexture2D<float> canvases[];
RWTexture2D<uint> boards[2];
Buffer<float> tables[];

#define KERNEL [grid("count")] [shader("compute")] [numthreads(8, 1, 1)]
#define THREAD uint id : SV_DispatchThreadID, uniform uint count

KERNEL void fixed_length(THREAD) { if (id < count) result[id] = four[3 - id][0] + 10 * four[1][0]; }

KERNEL void last_values(THREAD) {
    if (id >= count) return;
    uint length, stride;
    parts[id].GetDimensions(length, stride);
    result[id] = parts[NonUniformResourceIndex(id)][length - 1];
}

KERNEL void gather(THREAD, uniform uint place) { if (id < count) result[id] = parts[id][place]; }

KERNEL void fill(THREAD, uniform uint lists) {
    if (id < count) for (uint at = 0; at < lists; at++) rows[at][id] = 10 * at + id;
}

KERNEL void split(THREAD) { if (id < count) halves[id % 2][id] = id; }

KERNEL void tally(THREAD) { if (id < count) InterlockedAdd(tallies[id % 3][0], id); }

KERNEL void collide(THREAD) { if (id < count) tallies[id / 2][0] += id + 1; }

KERNEL void search(THREAD) {
    uint at = 0;
    if (id < count) {
        while (parts[at][0] < id) at++;
        result[id] = at;
    }
}

KERNEL void either(THREAD) { if (id < count) result[id] = (id % 2 == 0 ? left : right)[id] + left[0]; }

KERNEL void swapping(THREAD) {
    if (id >= count) return;
    StructuredBuffer<float> first = left, second = four[id % 4];
    for (uint turn = 0; turn < id; turn++) {
        let kept = first;
        first = second;
        second = kept;
    }
    result[id] = first[0];
}

KERNEL void in_a_local_array(THREAD) {
    StructuredBuffer<float> both[2] = { right, left };
    if (id < count) result[id] = both[id % 2][0];
}

struct Light { float power; float2 place; };

KERNEL void constant_buffers(THREAD, uniform ConstantBuffer<Light> lights[2]) {
    if (id < count) result[id] = lights[id].power + lights[1].place.y;
}

KERNEL void by_number(THREAD, uniform uint layer) {
    if (id < count) result[id] = parts[layer][id] + 10 * others[layer][id] + 100 * layer;
}

KERNEL void marked_slots(
    THREAD,
    [buffer("f32", "count")] uniform uint even_index,
    [buffer("f32", "count")] uniform uint copy_index,
    [buffer("f32", "count")] uniform uint odd_index
) {
    if (id < count) heap[copy_index].Store(4 * id, heap[id % 2 == 0 ? even_index : odd_index].Load(4 * id));
}

KERNEL void array_of_slots(THREAD, uniform uint order[3]) { if (id < count) result[id] = parts[order[id]][0]; }

KERNEL void load_photos(THREAD) { if (id < count) result[id] = photos[id][int2(1, 0)]; }

KERNEL void measure(THREAD) {
    if (id >= count) return;
    uint3 widths;
    uint height;
    photos[id].GetDimensions(widths.x, height);
    canvases[id].GetDimensions(widths.y, height);
    tables[id].GetDimensions(widths.z);
    // The validation layer takes a writable texture that is only measured for one that is written.
    result[id] = dot(widths, uint3(100, 10, 1)) + canvases[id][int2(0)];
}

KERNEL void sample_photos(THREAD) {
    if (id < count) result[id] = photos[id / 2].SampleLevel(samplers[id % 2], float2(0.625, 0.5), 0);
}

KERNEL void sample_combined(THREAD) { if (id < count) result[id] = combined[id].SampleLevel(float2(0.625, 0.5), 0); }

KERNEL void paint(THREAD) { if (id < count) canvases[id][int2(0)] = 0.2 * (id + 1); }

KERNEL void score(THREAD) { if (id < count) InterlockedAdd(boards[id % 2][int2(0)], id); }

KERNEL void look_up(THREAD) { if (id < count) result[id] = tables[id][1]; }

struct Material { Texture2D<float> photo; StructuredBuffer<float> weights; float gain; };

KERNEL void shade(THREAD, uniform Material materials[2]) {
    if (id < count) result[id] = materials[id].gain * materials[id].weights[0];
}

KERNEL void handles(
    THREAD,
    uniform StructuredBuffer<float>.Handle inputs[2],
    uniform ByteAddressBuffer.Handle raw,
    uniform Texture2D<float>.Handle photo,
    uniform SamplerState.Handle filter,
    uniform Texture2D.Handle unused
) {
    if (id < count) result[id] = inputs[id][0] + raw.Load<float>(0) + photo.SampleLevel(filter, 0.5, 0);
}

struct Layer { StructuredBuffer<float>.Handle weights; Texture2D<float>.Handle photo; };

KERNEL void stored_handles(THREAD, uniform StructuredBuffer<Layer> layers) {
    if (id < count) result[id] = nonuniform(layers[id].weights)[0] + nonuniform(layers[id].photo)[int2(0)];
}
