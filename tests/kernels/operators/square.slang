import attributes;

[grid("rows * columns")] [shader("compute")] [numthreads(64, 1, 1)]
void square(uint3 id : SV_DispatchThreadID, [shape("rows, columns")] StructuredBuffer<float> source,
            [shape("rows, columns")] RWStructuredBuffer<float> result,
            uniform uint rows, uniform uint columns, uniform float gain) {
    if (id.x < rows * columns) result[id.x] = gain * source[id.x] * source[id.x];
}

// It has no shapes, so its sizes are the forward's.
[grid("rows * columns")] [shader("compute")] [numthreads(64, 1, 1)]
void square_backward(uint3 id : SV_DispatchThreadID, StructuredBuffer<float> source,
                     StructuredBuffer<float> result_gradient, RWStructuredBuffer<float> source_gradient,
                     uniform uint rows, uniform uint columns, uniform float gain) {
    if (id.x < rows * columns) source_gradient[id.x] = 2 * gain * source[id.x] * result_gradient[id.x];
}

[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void needy_backward(RWStructuredBuffer<float> source_gradient, uniform float bias) {
    source_gradient[0] = bias;
}

[shader("compute")] [numthreads(1, 1, 1)]
void gridless(StructuredBuffer<float> source, [shape("1")] RWStructuredBuffer<float> result) {
    result[0] = source[0];
}
