import attributes;

[SpecializationConstant] const float base = 2;

[grid("count + 1")] [shader("compute")] [numthreads(64, 1, 1)]
void place(uint3 id : SV_DispatchThreadID, [shape("count")] StructuredBuffer<float3> points,
           [shape("count")] StructuredBuffer<float> weights, [shape("count")] StructuredBuffer<uint> order,
           [shape("count")] RWStructuredBuffer<float3> moved, [shape("count + 1")] RWStructuredBuffer<float> powers,
           uniform uint count, uniform float3 shift, uniform float2x2 mixing) {
    if (id.x == count) powers[count] = 0;
    if (id.x >= count) return;
    moved[id.x] = points[order[id.x]] + shift + mixing[1][0];
    powers[id.x] = pow(base, weights[id.x]);
}

[grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void place_backward(uint3 id : SV_DispatchThreadID, StructuredBuffer<uint> order, StructuredBuffer<float> powers,
                    StructuredBuffer<float3> moved_gradient, StructuredBuffer<float> powers_gradient,
                    RWStructuredBuffer<float3> points_gradient,
                    RWStructuredBuffer<float> weights_gradient, uniform uint count) {
    if (id.x >= count) return;
    points_gradient[order[id.x]] = moved_gradient[id.x];
    weights_gradient[id.x] = log(base) * powers[id.x] * powers_gradient[id.x];
}

[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void place_weights_backward(RWStructuredBuffer<float> weights_gradient) {
    weights_gradient[0] = 0;
}
