// Selection in which each thread works out distances by itself.
import "../nearest/team";
typealias Team = OneThread;
#include "select.slangh"

[kernel_name("vq_search_select")] [domain("ml")] [variant("thread")] [status("internal")]
[work(SELECTION_WORK)] [grid("fold(rows * lists * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { select_nearest(workgroup, thread); }
