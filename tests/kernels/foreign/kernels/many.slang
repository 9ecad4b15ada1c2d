// 24 slots, in an array and a vector.
struct Push { uint terms[22]; uint4 rest; };
[[vk::push_constant]] Push push;
[[vk::binding(0)]] RWStructuredBuffer<uint> buffers[];

[shader("compute")] [numthreads(1, 1, 1)]
void main() {
    [unroll] for (uint term = 0; term < 22; term++) buffers[push.rest.y][term] = buffers[push.terms[term]][0];
    buffers[push.rest.y][22] = buffers[push.rest.x][push.rest.z];
}
