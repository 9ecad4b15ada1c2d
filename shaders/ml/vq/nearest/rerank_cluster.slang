// Reranking in which a few neighbouring lanes of a subgroup work out each distance.
import team;

[SpecializationConstant] const uint lanes = 4;  // a power of two, at most the subgroup's size

// The teams of a subgroup take different paths, so this needs the promise that each one's lanes stay together.
struct Team : ITeam {
    static const bool IS_ALONE = false;
    static const uint LOADS = 4;
    static uint size() { return lanes; }
    static uint lane() { return WaveGetLaneIndex() % lanes; }
    static uint number(uint thread) { return (subgroup_index() * WaveGetLaneCount() + WaveGetLaneIndex()) / lanes; }

    static uint4 words_of(uint lane, uint4 words) {
        return WaveShuffle(words, int(WaveGetLaneIndex() / lanes * lanes + lane));
    }
}

#include "rerank.slangh"

[kernel_name("vq_assign_rerank")] [domain("ml")] [variant("cluster")] [status("internal")]
[requires("subgroup_size>=4, SPV_KHR_maximal_reconvergence")]
[work(PAIR_WORK)] [grid("fold(ceil_div(rows, rows_per_workgroup) * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { rerank(workgroup, thread); }
