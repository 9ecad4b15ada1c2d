// One binding for each buffer, in any set and order.
struct Window { int2 origin; float gain; };
struct Push { bool negate; float3 weights; Window window; [[vk::offset(64)]] float taps[2]; };
[[vk::push_constant]] Push push;
[[vk::binding(9, 2)]] StructuredBuffer<float> source;
[[vk::binding(4)]] RWStructuredBuffer<float> result;
[[vk::binding(0)]] RWStructuredBuffer<float> untouched;
Texture2D<float> unused_texture;

[shader("compute")] [numthreads(1, 1, 1)]
void main() {
    result[0] = push.negate ? -source[0] : source[0];
    result[1] = push.weights.z;
    result[2] = push.window.origin.y * push.window.gain;
    result[3] = push.taps[1];
}

[shader("fragment")]
float4 not_a_kernel() : SV_Target { return 0; }
