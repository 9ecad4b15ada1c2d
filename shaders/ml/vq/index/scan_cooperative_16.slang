// The cooperative scan for the tensor cores of NVIDIA and AMD.
static const uint SIDE = 16, LANES = 32;
#define DEPTH_LOOP [unroll]
#include "scan_cooperative.slangh"

[kernel_name("vq_index_scan")] [domain("ml")] [variant("cooperative_16")] [status("internal")] [priority(2)]
[requires("subgroup_size=32, matrix=16x16x16")]
[work(SCAN_WORK)] [grid("fold(tiles * splits * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) { scan(workgroup, thread); }
