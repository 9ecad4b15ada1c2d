// The cooperative screen for the tensor cores of NVIDIA and AMD.
static const uint TILE = 16, LANES = 32;
#define COLUMNS_TEXT "16"
#include "screen_cooperative.slangh"

[kernel_name("vq_assign_screen")] [domain("ml")] [variant("cooperative_16")] [status("internal")] [priority(2)]
[requires("subgroup_size=32, matrix=16x16x16")]
[work(SCREEN_WORK)]
[grid("padded_rows / (row_tiles * 16) * 32, ceil_div(padded_codes, split_codes)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { screen(workgroup.xy, thread); }
