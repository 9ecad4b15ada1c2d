// Reranking in which each subgroup works out one distance at a time.
import team;
typealias Team = WholeSubgroup;
#include "rerank.slangh"

[kernel_name("vq_assign_rerank")] [domain("ml")] [variant("subgroup")] [status("internal")]
[requires("subgroup_size>=4")]
[work(PAIR_WORK)] [grid("fold(ceil_div(rows, rows_per_workgroup) * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { rerank(workgroup, thread); }
