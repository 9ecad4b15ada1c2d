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

// An associative operation. `reduce_over_lanes` also needs it to be commutative.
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

// The first thread that has the smallest or the largest term.
public uint workgroup_argmin<let SIZE : uint, T : IComparable>(T term, uint thread, uint threads = SIZE) {
    bool is_beaten = workgroup_min<SIZE>(term, thread, threads) < term;
    return workgroup_min<SIZE>(is_beaten ? threads : thread, thread, threads);
}

public uint workgroup_argmax<let SIZE : uint, T : IComparable>(T term, uint thread, uint threads = SIZE) {
    bool is_beaten = term < workgroup_max<SIZE>(term, thread, threads);
    return workgroup_min<SIZE>(is_beaten ? threads : thread, thread, threads);
}

public bool workgroup_any<let SIZE : uint>(bool holds, uint thread, uint threads = SIZE) {
    return workgroup_max<SIZE>(uint(holds), thread, threads) != 0;
}

public bool workgroup_all<let SIZE : uint>(bool holds, uint thread, uint threads = SIZE) {
    return !workgroup_any<SIZE>(!holds, thread, threads);
}

// The terms of the threads before this one in its run of `lanes`, combined in their order, and those of the whole run.
// `lanes` is the workgroup's size, or a power of two that divides it. Combining with `identity` changes nothing.
public T scan_over_lanes<let SIZE : uint, T, Combiner : ICombiner<T>>(
    T term, T identity, uint thread, uint lanes, out T total)
{
    typealias Shared = Terms<T, SIZE>;
    T before = identity;
    total = term;
    if (lanes == 1) return before;
    uint lane = thread % lanes, first = thread - lane;
    Shared.scanned[thread] = term;
    GroupMemoryBarrierWithGroupSync();
    total = identity;
    uint start = thread - lane % SPAN, length = min(first + lanes - start, SPAN);
    for (uint other = 0; other < length; other++) {
        if (other == lane % SPAN) before = total;
        total = Combiner.combine(total, Shared.scanned[start + other]);
    }
    if (lanes > SPAN && thread == start) Shared.span_totals[thread / SPAN] = total;
    GroupMemoryBarrierWithGroupSync();
    if (lanes <= SPAN) return before;
    total = identity;
    for (uint span = 0; span < (lanes + SPAN - 1) / SPAN; span++) {
        if (span == lane / SPAN) before = Combiner.combine(total, before);
        total = Combiner.combine(total, Shared.span_totals[first / SPAN + span]);
    }
    return before;
}

// The sum over the threads before this one, and over all of them.
public T sum_before<let SIZE : uint, T : IArithmetic>(T term, uint thread, out T total, uint threads = SIZE) {
    return scan_over_lanes<SIZE, T, Sum<T>>(term, T(0), thread, threads, total);
}

// How many of the threads before this one are kept, which is its place in a compacted list, and how many are in all.
public uint count_before<let SIZE : uint>(bool is_kept, uint thread, out uint count, uint threads = SIZE) {
    return sum_before<SIZE>(uint(is_kept), thread, count, threads);
}
