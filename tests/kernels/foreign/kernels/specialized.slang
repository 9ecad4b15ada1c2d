[vk::constant_id(40)] const uint width = 4;
[vk::constant_id(7)] const float lowest = -1.0 / 0.0;
[vk::constant_id(8)] const uint unread = 1;
[vk::constant_id(3)] const bool reverse = false;
[vk::constant_id(5)] const int shift = -2;
RWStructuredBuffer<float> result;
groupshared float tile[(width + 3) & ~3u];
groupshared float spare[-16 / shift];

[shader("compute")] [numthreads(width, 1, 1)]
void main(uint lane : SV_GroupIndex) {
    tile[lane] = int(lane) + shift;
    spare[lane] = lowest;
    GroupMemoryBarrierWithGroupSync();
    result[lane] = max(tile[reverse ? width - 1 - lane : lane], spare[0]);
}
