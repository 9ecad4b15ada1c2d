import attributes;
import gradients;

struct Blob : IDifferentiable { float3 colour; half gain; int label; column_major float2x3 turn; no_diff float fixed; };

[shape("count")] DiffBuffer<float> source;
[shape("taps")] [[vk::binding(7)]]
DiffBuffer<float> weights;
[shape("count")] RWDiffBuffer<float> result;
StructuredBuffer<float> result_gradient;  // as for a backward kernel by hand
[Differentiable]
float tap(DiffBuffer<float> values, uint at, uint count) { return values[at % count]; }

// Neighbours, shared weights, a loop, a helper, and an output with no gradient.
[Differentiable] [grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void smooth(uint3 id : SV_DispatchThreadID, uniform uint count, uniform uint taps, uniform float gain,
            [shape("count")] uniform RWStructuredBuffer<uint> signs) {
    if (id.x >= count) return;
    float total = 1;
    [MaxIters(4)] for (uint at = id.x; at < id.x + taps; at++) total = sin(total + weights[at - id.x] * tap(source, at, count));
    result[id.x] = gain * total;
    signs[id.x] = total < 0;
}

[Differentiable] [grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void twice(uint3 id : SV_DispatchThreadID, uniform uint count) {
    if (id.x >= count) return;
    result[id.x] = 3 * source[id.x];
    if (source[id.x] > 0) result[id.x] = source[id.x] * source[id.x];
}

[Differentiable] [grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void shade(uint3 id : SV_DispatchThreadID, uniform uint count, [shape("2")] uniform DiffBuffer<Blob> blobs,
           [shape("count")] uniform DiffBuffer<float3> points, [shape("count")] uniform DiffBuffer<half> scales,
           [shape("count")] uniform RWDiffBuffer<float3> colours) {
    if (id.x >= count) return;
    let blob = blobs[id.x % 2];
    let turned = mul(blob.turn, points[id.x]);
    colours[id.x] = blob.colour * float(blob.gain) * float(scales[id.x]) * turned.xyy + blob.fixed;
}
