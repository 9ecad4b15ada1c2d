// A picture as a sum of coloured Gaussian blobs. Slang derives the gradient from `tint`.
import attributes;
import workgroup;

static const uint LANES = 32;

struct Blob : IDifferentiable {
    float2 centre;
    float3 squeeze;  // a triangular matrix, which maps the blob to a circle
    float3 colour;
}

[Differentiable]
float3 tint(Blob blob, no_diff float2 point) {
    float2 offset = point - blob.centre;
    float2 round = float2(blob.squeeze.x * offset.x + blob.squeeze.z * offset.y, blob.squeeze.y * offset.y);
    return blob.colour * exp(-dot(round, round));
}

// A row of `blobs` is eight floats, in the order of Blob's members.
Blob load(StructuredBuffer<float> blobs, uint row) {
    uint at = 8 * row;
    return Blob(
        float2(blobs[at], blobs[at + 1]), float3(blobs[at + 2], blobs[at + 3], blobs[at + 4]),
        float3(blobs[at + 5], blobs[at + 6], blobs[at + 7]));
}

float2 point_of(uint pixel, uint size) {
    return (float2(pixel % size, pixel / size) + 0.5) / size;
}

[grid("size * size")] [shader("compute")] [numthreads(64, 1, 1)]
void paint(uint3 id : SV_DispatchThreadID, [shape("count, 8")] StructuredBuffer<float> blobs,
           [shape("size, size")] RWStructuredBuffer<float3> picture, uniform uint count, uniform uint size) {
    if (id.x >= size * size) return;
    float3 sum = 0;
    for (uint row = 0; row < count; row++) sum += tint(load(blobs, row), point_of(id.x, size));
    picture[id.x] = sum;
}

// A workgroup gathers one blob's gradient from all pixels, so it needs no atomics.
[grid("count * 32")] [shader("compute")] [numthreads(LANES, 1, 1)]
void paint_backward(uint3 group : SV_GroupID, uint lane : SV_GroupIndex, StructuredBuffer<float> blobs,
                    [shape("size, size")] StructuredBuffer<float3> picture_gradient,
                    RWStructuredBuffer<float> blobs_gradient, uniform uint count, uniform uint size) {
    let blob = load(blobs, group.x);
    var sum = Blob.dzero();
    for (uint pixel = lane; pixel < size * size; pixel += LANES) {
        var pair = diffPair(blob);
        bwd_diff(tint)(pair, point_of(pixel, size), picture_gradient[pixel]);
        sum = Blob.dadd(sum, pair.d);
    }
    float row[8] = {
        sum.centre.x, sum.centre.y, sum.squeeze.x, sum.squeeze.y, sum.squeeze.z, sum.colour.r, sum.colour.g, sum.colour.b
    };
    for (uint at = 0; at < 8; at++) {
        float total = workgroup_sum<LANES>(row[at], lane);
        if (lane == 0) blobs_gradient[8 * group.x + at] = total;
    }
}
