struct Push { uint first_index; uint second_index; uint result_index; uint row_index; };
[[vk::push_constant]] Push push;
[[vk::binding(0)]] RWByteAddressBuffer raw[];
[[vk::binding(0)]] StructuredBuffer<float4> quads[8];

[shader("compute")] [numthreads(64, 1, 1)]
void atomics(uint3 id : SV_DispatchThreadID) {
    uint value = raw[push.first_index].Load(4 * id.x);
    raw[push.result_index].InterlockedAdd(4 * (value % push.row_index), 1);
    raw[push.second_index].InterlockedMax(0, value);
}

[shader("compute")] [numthreads(1, 1, 1)]
void several_types() {
    RWByteAddressBuffer first = raw[push.first_index], result = raw[push.result_index];
    result.Store<float>(0, first.Load<float>(4) + quads[push.first_index][push.row_index].w);
    result.Store<int>(4, first.Load<int>(0) >> 23);
    result.Store2(8, result.Load2(0).yx);
}

[shader("compute")] [numthreads(1, 1, 1)]
void branches() {
    if (push.row_index == 0) raw[push.result_index].Store(0, raw[push.first_index].Load(0));
    else raw[push.result_index].Store(0, raw[push.second_index].Load(0));
}

[shader("compute")] [numthreads(1, 1, 1)]
void length_only() {
    uint bytes;
    raw[push.first_index].GetDimensions(bytes);
    raw[push.result_index].Store(0, bytes + push.row_index);
}
