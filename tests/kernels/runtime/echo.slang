// Writes back the bits of each kind of scalar and specialization constant.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "11")] uint result_index;
    uint natural;
    int whole;
    float real;
    uint2 pair;
    bool flag;
    [bounds("0", "1")] float share;
    [buffer("f32", "4")] uint unused_index;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[vk::constant_id(9)] const int fixed_whole = -2;
[vk::constant_id(4)] const float fixed_real = 0.5;
[vk::constant_id(6)] const bool fixed_flag = true;

[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void main() {
    uint words[] = {
        push.natural, asuint(push.whole), asuint(push.real), push.pair.x, push.pair.y, uint(push.flag),
        asuint(push.share), asuint(fixed_whole), asuint(fixed_real), uint(fixed_flag), 77
    };
    for (int word = 0; word < 11; word++) store_u32(storage_buffers[push.result_index], word, words[word]);
}
