// Kernels with ordinary bindings, no grid and no push constants.
[[vk::binding(0)]] RWStructuredBuffer<uint> result;
[[vk::binding(1)]] ByteAddressBuffer first;
[[vk::binding(2)]] ByteAddressBuffer second;

[vk::constant_id(0)] const uint width = 2;

[shader("compute")] [numthreads(1, 1, 1)]
void measure() {
    uint first_bytes, second_bytes;
    first.GetDimensions(first_bytes);
    second.GetDimensions(second_bytes);
    result[0] = first_bytes;
    result[1] = second_bytes;
}

// The highest thread on each axis, plus one.
[shader("compute")] [numthreads(width, 2, 1)]
void extent(uint3 id : SV_DispatchThreadID) {
    for (int axis = 0; axis < 3; axis++) InterlockedMax(result[axis], id[axis] + 1);
}
