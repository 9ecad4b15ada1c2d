// The cooperative sweep for matrices of 8 x 8, as lavapipe has them.
static const uint TILE = 8, LANES = 8;
#define COLUMNS_TEXT "1"
#include "sweep_cooperative.slangh"

[kernel_name("vq_search_rounded_sweep")] [domain("ml")] [variant("cooperative_8")] [status("internal")]
[requires("subgroup_size=8, matrix=8x8x8")]
[work(PAIR_WORK)] [grid("fold(" SWEEP_GROUPS " * 8)")]
[shader("compute")] [numthreads(LANES, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { sweep(workgroup, thread); }
