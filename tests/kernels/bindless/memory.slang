// Counters, addresses, arrays as elements, and arguments that overlap.
import attributes;

[shape("count")] RWStructuredBuffer<float> result;

#define KERNEL [grid("count")] [shader("compute")] [numthreads(8, 1, 1)]
#define THREAD uint id : SV_DispatchThreadID, uniform uint count

[shape("count")] AppendStructuredBuffer<uint> odd;
ConsumeStructuredBuffer<float> stack;

KERNEL void keep_odd(THREAD) { if (id < count && id % 2 == 1) odd.Append(id); }

KERNEL void pop(THREAD) { if (id < count) result[id] = stack.Consume(); }

struct Maybe { float* at; };

[noinline] float get(Maybe maybe) { return maybe.at != nullptr ? *maybe.at : 1; }

KERNEL void local_null(THREAD) { if (id < count) result[id] = get(Maybe(nullptr)); }

KERNEL void optional(THREAD, uniform float* bias, uniform float* copy) {
    if (id >= count) return;
    result[id] = bias == nullptr ? -1 : bias[id];
    if (copy != nullptr) copy[id] = 5;
}

KERNEL void careless(THREAD, uniform float* bias) { if (id < count) result[id] = bias[0]; }

KERNEL void by_address(THREAD, uniform uint64_t source, uniform uint64_t target, uniform uint64_t gain) {
    if (id < count) *(float*)(target + 4 * id) = gain * ((float*)source)[id];
}

KERNEL void with_offset(THREAD, uniform uint64_t offset, uniform uint64_t base) {
    if (id < count) result[id] = ((float*)(offset + base))[id];
}

KERNEL void addresses(THREAD, uniform uint64_t tensors[2]) { if (id < count) result[id] = *(float*)tensors[id]; }

struct Item { float a; int b; };

[shape("count")] RWStructuredBuffer<Item[2]> pairs;

KERNEL void swap_items(THREAD) {
    if (id < count) pairs[id] = { pairs[id][1], pairs[id][0] };
}

// Each reads what it has just written through the other name.
RWStructuredBuffer<float> first;
RWStructuredBuffer<float> second;

KERNEL void echo(THREAD) {
    if (id >= count) return;
    let before = second[id];
    first[id] = before + 1;
    second[id] *= 10;
}

KERNEL void echo_by_pointer(THREAD, uniform float* pointer) {
    if (id >= count) return;
    pointer[id] += 1;
    second[id] *= 10;
}

[shape("count")] StructuredBuffer<float> source;
[shape("count")] [overwrites] RWStructuredBuffer<float> target;

KERNEL void copy(THREAD) { if (id < count) target[id] = source[id]; }

KERNEL void negate(THREAD) { if (id < count) target[id] = -source[id]; }
