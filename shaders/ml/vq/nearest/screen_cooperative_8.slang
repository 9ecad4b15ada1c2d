// The cooperative screen for the small matrices of lavapipe, which tests it without a GPU.
static const uint TILE = 8, LANES = 8;
#define COLUMNS_TEXT "8"
#include "screen_cooperative.slangh"

[kernel_name("vq_assign_screen")] [domain("ml")] [variant("cooperative_8")] [status("internal")] [priority(1)]
[requires("subgroup_size=8, matrix=8x8x8")]
[work(SCREEN_WORK)]
[grid("padded_rows / (row_tiles * 8) * 8, ceil_div(padded_codes, split_codes)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { screen(workgroup.xy, thread); }
