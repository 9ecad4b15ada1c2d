// Selection in which each subgroup works out one distance at a time.
import "../nearest/team";
typealias Team = WholeSubgroup;
#include "select.slangh"

[kernel_name("vq_search_select")] [domain("ml")] [variant("subgroup")] [status("internal")]
[requires("subgroup_size>=4")]
[work(SELECTION_WORK)] [grid("fold(rows * lists * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { select_nearest(workgroup, thread); }
