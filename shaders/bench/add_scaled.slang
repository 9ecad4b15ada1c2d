// y += gain * x, written as a user would. The benchmarks time it on machines that have no compiler.
import attributes;

[shape("count")] StructuredBuffer<float> x;
[shape("count")] RWStructuredBuffer<float> y;

[domain("bench")] [status("internal")]
[grid("count")] [shader("compute")] [numthreads(256, 1, 1)]
void add_scaled(uint3 id : SV_DispatchThreadID, uniform uint count, uniform float gain) {
    if (id.x < count) y[id.x] += gain * x[id.x];
}
