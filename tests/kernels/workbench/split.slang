// Two outputs, a vector, a bool, and no attributes at all.
[[vk::binding(0)]] StructuredBuffer<float> source;
[[vk::binding(1)]] RWStructuredBuffer<float> scaled;
[[vk::binding(2)]] RWStructuredBuffer<int> signs;

[shader("compute")] [numthreads(1, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uniform float2 line, uniform bool flip) {
    scaled[id.x] = source[id.x] * line.x + line.y;
    signs[id.x] = (source[id.x] < 0) != flip ? -1 : 1;
}
