// The threads that work out one distance together. All of them take the same path, and end with the same result.
module team;

public interface ITeam {
    static const bool IS_ALONE;
    static const uint LOADS;  // of each vector, that a lane has in flight: at most 4, for the estimate's error
    static uint size();  // a power of two
    static uint lane();
    static uint number(uint thread);  // in its workgroup
    static uint4 words_of(uint lane, uint4 words);
}

public struct OneThread : ITeam {
    public static const bool IS_ALONE = true;
    public static const uint LOADS = 4;
    public static uint size() { return 1; }
    public static uint lane() { return 0; }
    public static uint number(uint thread) { return thread; }
    public static uint4 words_of(uint lane, uint4 words) { return words; }
}

// It reads long vectors in whole cache lines, and is done sooner.
public struct WholeSubgroup : ITeam {
    public static const bool IS_ALONE = false;
    public static const uint LOADS = 2;
    public static uint size() { return WaveGetLaneCount(); }
    public static uint lane() { return WaveGetLaneIndex(); }
    public static uint number(uint thread) { return subgroup_index(); }
    public static uint4 words_of(uint lane, uint4 words) { return WaveShuffle(words, int(lane)); }
}

public uint subgroup_index() {
    return spirv_asm { OpCapability GroupNonUniform; result:$$uint = OpLoad builtin(SubgroupId:uint) };
}

// The sums over a team, added in a tree.
public float4 team_sum<Team : ITeam>(float4 terms) {
    if (Team.IS_ALONE) return terms;
    [unroll] for (uint reach = 1; reach < Team.size(); reach *= 2)
        terms += asfloat(Team.words_of(Team.lane() ^ reach, asuint(terms)));
    return asfloat(Team.words_of(0, asuint(terms)));
}
