// The cooperative sweep for the tensor cores of NVIDIA and AMD.
static const uint TILE = 16, LANES = 32;
#define COLUMNS_TEXT "2"
#include "sweep_cooperative.slangh"

[kernel_name("vq_search_rounded_sweep")] [domain("ml")] [variant("cooperative_16")] [status("internal")]
[requires("subgroup_size=32, matrix=16x16x16")]
[work(PAIR_WORK)] [grid("fold(" SWEEP_GROUPS " * 32)")]
[shader("compute")] [numthreads(LANES, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { sweep(workgroup, thread); }
