// Kernels whose best configuration is plain on any device, since the others do needless work.
import attributes;

[shape("count")] StructuredBuffer<float> source;
[shape("count")] RWStructuredBuffer<float> totals;
[tune("1, 1500, 3000")] [SpecializationConstant] const uint waste = 3000;
[tune("32, 64, 65536")] [SpecializationConstant] const uint group = 64;
[tune("0, 1, 2")] [SpecializationConstant] const uint flaw = 0;

void add(uint at, uint turns) {
    uint state = asuint(source[at]) | 1;
    for (uint turn = 0; turn < turns; turn++) state = (state * state + turn) | 1;
    totals[at] += state == 2 ? 0 : source[at];
}

[constants("waste, group")] [grid("count")] [shader("compute")] [numthreads(group, 1, 1)]
void accumulate(uint3 id : SV_DispatchThreadID, uniform uint count) {
    if (id.x < count) add(id.x, waste);
}

// The fast configurations are wrong: one skips a little, and the other leaves its buffers.
[constants("flaw")] [grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void flawed(uint3 id : SV_DispatchThreadID, uniform uint count) {
    if (id.x + (flaw == 1 ? 1 : 0) < count) add(flaw == 2 ? id.x + 100000000 : id.x, flaw == 0 ? 3000 : 1);
}

[kernel_name("varied")] [variant("slow")] [priority(1)] [constants("")] [grid("count")]
[shader("compute")] [numthreads(64, 1, 1)]
void slow(uint3 id : SV_DispatchThreadID, uniform uint count) {
    if (id.x < count) add(id.x, 3000);
}

[kernel_name("varied")] [variant("quick")] [constants("waste")] [grid("count")]
[shader("compute")] [numthreads(64, 1, 1)]
void quick(uint3 id : SV_DispatchThreadID, uniform uint count) {
    if (id.x < count) add(id.x, waste);
}
