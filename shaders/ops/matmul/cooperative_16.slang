// The cooperative product for the tensor cores of NVIDIA and AMD.
static const uint SIDE = 16, LANES = 32;
#include "cooperative.slangh"

ENTRY(16, 32)
