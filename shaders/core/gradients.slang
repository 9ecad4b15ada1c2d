// Buffers that gradients pass through. hostrt derives the backward kernel of a `[Differentiable]` entry point that has
// them, and compiles that with `hostrt_backward` defined.
module gradients;

#ifndef hostrt_backward

// An input, whose elements each have a gradient.
public struct DiffBuffer<Element : IDifferentiable> {
    StructuredBuffer<Element> hostrt_values;

    public __subscript(uint index) -> Element {
        [Differentiable] get { return no_diff hostrt_values[index]; }
    }

    public void GetDimensions(out uint count, out uint stride) { hostrt_values.GetDimensions(count, stride); }
}

// An output. A differentiable kernel only writes it.
public struct RWDiffBuffer<Element : IDifferentiable> {
    RWStructuredBuffer<Element> hostrt_values;

    public __subscript(uint index) -> Element {
        [Differentiable] get { return no_diff hostrt_values[index]; }
        [Differentiable] [nonmutating] set { hostrt_values[index] = detach(newValue); }
    }

    public void GetDimensions(out uint count, out uint stride) { hostrt_values.GetDimensions(count, stride); }
}

#else

// Slang saves the arguments of differentiated calls in local variables, which cannot hold a buffer. So here a buffer is
// a number, and the compiler writes the code that knows what each number stands for.
public interface hostrt_IBuffers {
    static Element load<Element : IDifferentiable>(uint buffer, uint index);
    static void add_gradient<Element : IDifferentiable>(uint buffer, uint index, Element.Differential term);
    static Element.Differential take_gradient<Element : IDifferentiable>(uint buffer, uint index, bool may_clear);
    static uint2 dimensions(uint buffer);
}

extern struct hostrt_Buffers : hostrt_IBuffers;

// Reading an element again costs less than saving it at each turn of a loop.
[BackwardDerivative(load_backward)] [PreferRecompute(SideEffectBehavior.Allow)]
Element load<Element : IDifferentiable>(uint buffer, uint index) { return hostrt_Buffers.load<Element>(buffer, index); }

void load_backward<Element : IDifferentiable>(uint buffer, uint index, Element.Differential term) {
    hostrt_Buffers.add_gradient<Element>(buffer, index, term);
}

#ifdef hostrt_stores_once

// The gradient is asked for on the way forward, so that its load overlaps those of the inputs. With a store in a loop,
// Slang would save one for each turn.
[Differentiable] [ForceInline]
void store<Element : IDifferentiable>(uint buffer, uint index, Element value) {
    keep<Element>(buffer, index, no_diff hostrt_Buffers.take_gradient<Element>(buffer, index, false), value);
}

[BackwardDerivative(keep_backward)]
void keep<Element : IDifferentiable>(uint buffer, uint index, no_diff Element.Differential term, Element value) {}

void keep_backward<Element : IDifferentiable>(
    uint buffer, uint index, no_diff Element.Differential term, inout DifferentialPair<Element> value)
{
    hostrt_Buffers.take_gradient<Element>(buffer, index, true);
    value = diffPair(value.p, term);
}

#else

[BackwardDerivative(store_backward)]
void store<Element : IDifferentiable>(uint buffer, uint index, Element value) {}

void store_backward<Element : IDifferentiable>(uint buffer, uint index, inout DifferentialPair<Element> value) {
    value = diffPair(value.p, hostrt_Buffers.take_gradient<Element>(buffer, index, true));
}

#endif

public struct DiffBuffer<Element : IDifferentiable> {
    public uint hostrt_number;

    public __subscript(uint index) -> Element {
        [Differentiable] [PreferRecompute(SideEffectBehavior.Allow)]
        get { return load<Element>(hostrt_number, index); }
    }

    public void GetDimensions(out uint count, out uint stride) {
        count = hostrt_Buffers.dimensions(hostrt_number).x;
        stride = hostrt_Buffers.dimensions(hostrt_number).y;
    }
}

public struct RWDiffBuffer<Element : IDifferentiable> {
    public uint hostrt_number;

    public __subscript(uint index) -> Element {
        [Differentiable] [PreferRecompute(SideEffectBehavior.Allow)]
        get { return load<Element>(hostrt_number, index); }
        [Differentiable] [nonmutating] set { store<Element>(hostrt_number, index, newValue); }
    }

    public void GetDimensions(out uint count, out uint stride) {
        count = hostrt_Buffers.dimensions(hostrt_number).x;
        stride = hostrt_Buffers.dimensions(hostrt_number).y;
    }
}

#ifdef hostrt_float_atomics

public typealias hostrt_Sums = RWByteAddressBuffer;

// Threads that all add to one element add their terms up first, and one of them adds the total.
public bool hostrt_is_shared(uint index) { return WaveActiveAllEqual(index); }

[ForceInline]
public void hostrt_add(hostrt_Sums sums, uint word, float term, bool is_shared) {
    if (is_shared) {
        float total = WaveActiveSum(term);
        term = WaveIsFirstLane() ? total : 0;
    }
    if (asuint(term) << 1 != 0) sums.InterlockedAddF32(4 * word, term);
}

#else

public typealias hostrt_Sums = RWStructuredBuffer<uint>;

public bool hostrt_is_shared(uint index) { return false; }

// Slang's own exchange needs SPIR-V 1.4.
[ForceInline]
float exchange(hostrt_Sums sums, uint word, float value) {
    const uint bits = asuint(value), device_scope = 1, relaxed = 0;
    return asfloat(spirv_asm { result:$$uint = OpAtomicExchange &sums[word] $device_scope $relaxed $bits });
}

// A thread takes the sum out, and puts it back with its term. If another has put one there meanwhile, that is its next
// term. A loop of compare-and-swap would fail once for each thread that came first, which can take seconds.
[ForceInline]
public void hostrt_add(hostrt_Sums sums, uint word, float term, bool is_shared) {
    while (asuint(term) << 1 != 0) term = exchange(sums, word, exchange(sums, word, 0) + term);
}

#endif

// Each thread first keeps its own sums for a very small input, in chunks of eight, and they are added up at its end.
public static const uint hostrt_CHUNK = 8, hostrt_CHUNKS = 4, hostrt_ROW = hostrt_CHUNK + 1;
public typealias hostrt_Kept = float4[2 * hostrt_CHUNKS];

// An index that is not a constant would move them from registers to memory, which takes four times as long.
[ForceInline]
public void hostrt_keep(inout hostrt_Kept kept, uint word, float term) {
    [ForceUnroll] for (uint at = 0; at < 2 * hostrt_CHUNKS; at++)
        kept[at] = select(uint4(0, 1, 2, 3) + 4 * at == word, kept[at] + term, kept[at]);
}

public interface hostrt_ITile {
    static void store(uint at, float value);
    static float load(uint at);
}

#ifdef hostrt_float_atomics

// A lane gives one half of its sums to a partner, and takes the partner's other half.
[ForceInline]
vector<float, N> traded<let N : int>(vector<float, N> lower, vector<float, N> upper, uint lane) {
    bool is_upper = (lane & N) != 0;
    return select(is_upper, upper, lower) + WaveShuffle(select(is_upper, lower, upper), lane ^ N);
}

// Three trades leave each of eight lanes with one sum, in seven shuffles. A subgroup sum takes five for each number.
[ForceInline]
void add_chunk<Tile : hostrt_ITile>(hostrt_Sums sums, uint start, float4 low, float4 high, uint thread, uint threads) {
    uint lane = WaveGetLaneIndex(), lanes = WaveGetLaneCount();
    if (lanes < hostrt_CHUNK || WaveActiveSum(1u) != lanes) {
        [ForceUnroll] for (uint at = 0; at < hostrt_CHUNK; at++)
            hostrt_add(sums, start + at, at < 4 ? low[at % 4] : high[at % 4], true);
        return;
    }
    float4 four = traded(low, high, lane);
    float2 two = traded(four.xy, four.zw, lane);
    float total = traded<1>(two.x, two.y, lane).x;
    for (uint span = hostrt_CHUNK; span < lanes; span *= 2) total += WaveShuffle(total, lane ^ span);
    hostrt_add(sums, start + lane, lane < hostrt_CHUNK ? total : 0, false);
}

#else

static const uint PARTS = 4;

// Through a tile that has a row for each thread. The rows' odd length spreads them over banks.
[ForceInline]
void add_chunk<Tile : hostrt_ITile>(hostrt_Sums sums, uint start, float4 low, float4 high, uint thread, uint threads) {
    GroupMemoryBarrierWithGroupSync();
    [ForceUnroll] for (uint at = 0; at < hostrt_CHUNK; at++)
        Tile.store(thread * hostrt_ROW + at, at < 4 ? low[at % 4] : high[at % 4]);
    GroupMemoryBarrierWithGroupSync();
    for (uint task = thread; task < PARTS * hostrt_CHUNK; task += threads) {
        float total = 0;
        for (uint row = task / hostrt_CHUNK; row < threads; row += PARTS)
            total += Tile.load(row * hostrt_ROW + task % hostrt_CHUNK);
        hostrt_add(sums, start + task % hostrt_CHUNK, total, false);
    }
}

#endif

[ForceInline]
public void hostrt_add_kept<Tile : hostrt_ITile>(
    hostrt_Sums sums, uint start, hostrt_Kept kept, uint chunks, uint thread, uint threads) {
    [ForceUnroll] for (uint chunk = 0; chunk < hostrt_CHUNKS; chunk++) if (chunk < chunks)
        add_chunk<Tile>(sums, start + chunk * hostrt_CHUNK, kept[2 * chunk], kept[2 * chunk + 1], thread, threads);
}

#endif
