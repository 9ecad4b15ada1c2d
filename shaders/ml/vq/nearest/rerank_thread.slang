// Reranking in which each thread works out distances by itself.
import team;
typealias Team = OneThread;
#include "rerank.slangh"

[kernel_name("vq_assign_rerank")] [domain("ml")] [variant("thread")] [status("internal")]
[work(PAIR_WORK)] [grid("fold(ceil_div(rows, rows_per_workgroup) * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { rerank(workgroup, thread); }
