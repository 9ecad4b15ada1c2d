import attributes;

Texture1D<float> line;
Texture1DArray<float> lines;
Texture2D<float> photo;
Texture2DArray<float> layers;
TextureCube<float> sky;
TextureCubeArray<float> skies;
Texture2D<uint> labels;
SamplerState how;
RWStructuredBuffer<float> result;

[shader("compute")] [numthreads(1, 1, 1)]
void sample_each(uniform float3 direction) {
    result[0] = line.SampleLevel(how, 0.5, 0);
    result[1] = lines.SampleLevel(how, float2(0.5, 2), 0);
    result[2] = layers.SampleLevel(how, float3(0.5, 0.5, 1), 0);
    result[3] = sky.SampleLevel(how, direction, 0);
    result[4] = skies.SampleLevel(how, float4(direction, 1), 0);
}

[shader("compute")] [numthreads(1, 1, 1)]
void use_levels(uniform int4 at, uniform uint measured, uniform float sampled) {
    uint width, height, count;
    result[0] = layers.Load(at, int2(0, 0));
    photo.GetDimensions(measured, width, height, count);
    result[1] = photo.SampleLevel(how, 0.125, sampled);
    result[2] = 100 * width + 10 * height + count;
}

[shader("compute")] [numthreads(2, 2, 1)]
void derive_level(uint3 id : SV_DispatchThreadID) { result[2 * id.y + id.x] = photo.Sample(how, id.xy * 0.5 + 0.125); }

[requires("ComputeDerivativeGroupQuadsKHR")] [shader("compute")] [numthreads(2, 2, 1)]
void keep_derivatives(uint3 id : SV_DispatchThreadID) {
    result[2 * id.y + id.x] = photo.Sample(how, id.xy * 0.5 + 0.125);
}

[shader("compute")] [numthreads(1, 1, 1)]
void sample_labels(uniform float2 at) { result[0] = labels.SampleLevel(how, at, 0); }

[shader("compute")] [numthreads(1, 1, 1)]
void sample_both() { result[0] = labels.SampleLevel(how, 2, 0) + photo.SampleLevel(how, 2, 0); }

[shape("count, height, width")] RWTexture2DArray<float> stack;
[shape("width")] RWTexture1D<float> row;

[grid("width, height, count")] [shader("compute")] [numthreads(1, 1, 1)]
void number_texels(uint3 id : SV_DispatchThreadID, uniform uint count, uniform uint height, uniform uint width) {
    stack[id] = 100 * id.z + 10 * id.y + id.x;
    if (all(id.yz == 0)) row[id.x] = id.x;
}

RWTexture2D<float> target;

[shader("compute")] [numthreads(1, 1, 1)]
void keep_peaks(uint3 id : SV_DispatchThreadID) {
    float peak = 0;
    for (uint each = 0; each < 4; each++) peak = max(peak, photo[2 * id.xy + uint2(each % 2, each / 2)]);
    target[id.xy] = peak;
}

RWBuffer<float> totals;

[shader("compute")] [numthreads(32, 1, 1)]
void add_atomically(uint3 id : SV_DispatchThreadID, uniform uint bins) {
    InterlockedAdd(target[uint2(id.x % bins, 0)], 0.25);
    InterlockedAdd(totals[id.x % 2], 0.5);
}

RWTexture2D<uint64_t> keys;

[shader("compute")] [numthreads(32, 1, 1)]
void keep_highest(uint3 id : SV_DispatchThreadID) { InterlockedMax(keys[uint2(id.x % 2, 0)], uint64_t(id.x) << 40); }

[shape("count")] Buffer<float4> colors;
Buffer<uint> order;
[shape("count")] RWBuffer<float2> pairs;

[grid("count")] [shader("compute")] [numthreads(1, 1, 1)]
void gather_texels(uint3 id : SV_DispatchThreadID, uniform uint count) {
    uint length;
    order.GetDimensions(length);
    pairs[id.x] = float2(colors[order[id.x]].y, length);
}
