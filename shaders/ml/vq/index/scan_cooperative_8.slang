// The cooperative scan for the small matrices of lavapipe, which tests it without a GPU.
static const uint SIDE = 8, LANES = 8;
#define DEPTH_LOOP [loop]  // unrolled, it takes minutes to compile
#include "scan_cooperative.slangh"

[kernel_name("vq_index_scan")] [domain("ml")] [variant("cooperative_8")] [status("internal")] [priority(1)]
[requires("subgroup_size=8, matrix=8x8x8")]
[work(SCAN_WORK)] [grid("fold(tiles * splits * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { scan(workgroup, thread); }
