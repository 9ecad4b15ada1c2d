// Reductions and scans across a workgroup, in a fixed order, so that the bits are the same on every run.
// Every thread must make each call, with its SV_GroupIndex as `thread`.
// SIZE is the workgroup's size. Slang takes no specialization constant there, so for one give its largest value as
// SIZE, and the constant as `threads`.
module workgroup;

// Each type and size has shared memory of its own.
struct Terms<T, let SIZE : uint> {
    static groupshared T reduced[SIZE];
    static groupshared T scanned[SIZE];
    static groupshared T span_totals[(SIZE + SPAN - 1) / SPAN];
}

static const uint SPAN = 16;  // the threads that a scan sums one by one

// An associative operation, for `reduce_over_lanes`.
public interface ICombiner<T> {
    static T combine(T left, T right);
}

public struct Sum<T : IArithmetic> : ICombiner<T> {
    public static T combine(T left, T right) { return left + right; }
}

public struct Smallest<T : IComparable> : ICombiner<T> {
    public static T combine(T left, T right) { return right < left ? right : left; }
}

public struct Largest<T : IComparable> : ICombiner<T> {
    public static T combine(T left, T right) { return left < right ? right : left; }
}

// Each `lanes` neighbouring threads get their terms combined. `lanes` is a power of two; the last such run of threads
// may be cut short by the workgroup's end.
public T reduce_over_lanes<let SIZE : uint, T, Combiner : ICombiner<T>>(
    T term, uint thread, uint lanes, uint threads = SIZE)
{
    typealias Shared = Terms<T, SIZE>;
    Shared.reduced[thread] = term;
    for (uint stride = lanes / 2; stride > 0; stride /= 2) {
        GroupMemoryBarrierWithGroupSync();
        if (thread % lanes < stride && ((threads & (threads - 1)) == 0 || thread + stride < threads)) {
            Shared.reduced[thread] = Combiner.combine(Shared.reduced[thread], Shared.reduced[thread + stride]);
        }
    }
    GroupMemoryBarrierWithGroupSync();
    T result = Shared.reduced[thread - thread % lanes];
    GroupMemoryBarrierWithGroupSync();
    return result;
}

public T sum_over_lanes<let SIZE : uint, T : IArithmetic>(T term, uint thread, uint lanes, uint threads = SIZE) {
    return reduce_over_lanes<SIZE, T, Sum<T>>(term, thread, lanes, threads);
}

uint all_lanes(uint size) { return size > 1 ? 2u << firstbithigh(size - 1) : 1; }

public T workgroup_sum<let SIZE : uint, T : IArithmetic>(T term, uint thread, uint threads = SIZE) {
    return sum_over_lanes<SIZE>(term, thread, all_lanes(threads), threads);
}

public T workgroup_min<let SIZE : uint, T : IComparable>(T term, uint thread, uint threads = SIZE) {
    return reduce_over_lanes<SIZE, T, Smallest<T>>(term, thread, all_lanes(threads), threads);
}

public T workgroup_max<let SIZE : uint, T : IComparable>(T term, uint thread, uint threads = SIZE) {
    return reduce_over_lanes<SIZE, T, Largest<T>>(term, thread, all_lanes(threads), threads);
}

// The sum over the threads before this one, and over all of them.
public T sum_before<let SIZE : uint, T : IArithmetic>(T term, uint thread, out T total, uint threads = SIZE) {
    typealias Shared = Terms<T, SIZE>;
    Shared.scanned[thread] = term;
    GroupMemoryBarrierWithGroupSync();
    T before = T(0);
    for (uint other = thread - thread % SPAN; other < thread; other++) before = before + Shared.scanned[other];
    if (thread % SPAN == SPAN - 1 || (threads % SPAN != 0 && thread == threads - 1)) {
        Shared.span_totals[thread / SPAN] = before + term;
    }
    GroupMemoryBarrierWithGroupSync();
    total = T(0);
    for (uint span = 0; span < (threads + SPAN - 1) / SPAN; span++) {
        if (span == thread / SPAN) before = before + total;
        total = total + Shared.span_totals[span];
    }
    return before;
}
