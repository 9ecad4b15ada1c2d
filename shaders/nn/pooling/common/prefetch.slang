// A range of a tensor on its way to shared memory, in aligned accesses that a workgroup's threads take by turns.
module prefetch;

import elements;
import storage;

// Accesses per thread. The host keeps a range, from its aligned start, within them.
[SpecializationConstant] public const uint loads = 0;

public struct Prefetch {
    public uint4 words[loads > 0 ? loads : 1];

    // The elements from `start` up to `end`, of `count` in all. An access has `width` of them.
    public static Prefetch fetch(
        Elements source, uint width, uint start, uint end, uint count, uint thread, uint threads)
    {
        Prefetch prefetch;
        uint first = start / width + thread, whole = count / width, limit = min((end + width - 1) / width, whole);
        [unroll] for (uint load = 0; load < loads; load++) {
            prefetch.words[load] = 0;
            if (first + load * threads < limit)
                prefetch.words[load] = source.fetch((first + load * threads) * width, width);
        }
        if (min(end, count) <= whole * width) return prefetch;

        // The tensor's last few elements are not a whole access.
        uint4 last;
        [ForceUnroll] for (uint word = 0; word < 4; word++)
            last[word] = source.fetch(min(whole * width + word * source.per_word(), count - 1), 1).x;
        [unroll] for (uint load = 0; load < loads; load++)
            if (first + load * threads == whole) prefetch.words[load] = last;
        return prefetch;
    }
}
