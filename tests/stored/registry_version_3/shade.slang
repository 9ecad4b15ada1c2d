import attributes;

struct Spot { int2 at; float weight; };
struct Params { float gain; };

[shape("count")] StructuredBuffer<Spot> spots;
[overwrites] [shape("count")] RWStructuredBuffer<float> result;
Texture2D<float> picture;
ConstantBuffer<Params> params;
[tune("32, 64")] [SpecializationConstant] const uint group = 32;

[grid("count")] [shader("compute")] [numthreads(group, 1, 1)]
void shade(uint3 id : SV_DispatchThreadID, uniform uint count, uniform float* total) {
    if (id.x >= count) return;
    result[id.x] = params.gain * spots[id.x].weight * picture[spots[id.x].at];
    if (id.x > 0) return;
    *total = count;
    printf("%u spots\n", count);
}
