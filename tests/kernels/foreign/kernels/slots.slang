// Bindless kernels in other people's styles, with none of hostrt's modules. Each sets dst = src + bump.
struct Args { uint bump; int src; uint dst; uint spare_index; };
[[vk::push_constant]] ConstantBuffer<Args> args;
[[vk::binding(3, 1)]] RWByteAddressBuffer heap[];

uint get(uint slot, uint at) { return heap[slot].Load(4 * at); }
void put(RWByteAddressBuffer target, uint at, uint value) { target.Store(4 * at, value); }

[shader("compute")] [numthreads(1, 1, 1)]
void direct(uint3 id : SV_DispatchThreadID) {
    heap[args.dst].Store(4 * id.x, heap[NonUniformResourceIndex(args.src)].Load(4 * id.x) + args.bump);
}

[shader("compute")] [numthreads(1, 1, 1)]
void helpers(uint3 id : SV_DispatchThreadID) { put(heap[args.dst], id.x, get(args.src, id.x) + args.bump); }

[shader("compute")] [numthreads(1, 1, 1)]
void locals(uint3 id : SV_DispatchThreadID) {
    Args copy = args;
    uint slots[2] = { copy.src, copy.dst };
    RWByteAddressBuffer target = heap[slots[1]];
    put(target, id.x, get(slots[0], id.x) + copy.bump);
}

struct Cursor {
    uint slot;
    uint at;
    [mutating] uint next() { return get(slot, at++); }
};

[shader("compute")] [numthreads(1, 1, 1)]
void carried_by_a_loop(uint3 id : SV_DispatchThreadID) {
    Cursor cursor = { args.src, 0 };
    uint value = 0;
    while (cursor.at <= id.x) value = cursor.next();
    put(heap[args.dst], id.x, value + args.bump);
}

static uint remembered;
[noinline] uint get_remembered(uint at) { return get(remembered, at); }

[shader("compute")] [numthreads(1, 1, 1)]
void held_in_a_static(uint3 id : SV_DispatchThreadID) {
    remembered = args.src;
    put(heap[args.dst], id.x, get_remembered(id.x) + args.bump);
}

[noinline] void copy(uint source, RWByteAddressBuffer target, uint at) { put(target, at, get(source, at) + args.bump); }

[shader("compute")] [numthreads(1, 1, 1)]
void not_inlined(uint3 id : SV_DispatchThreadID) { copy(args.src, heap[args.dst], id.x); }
