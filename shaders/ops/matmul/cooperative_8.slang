// The cooperative product for the small matrices of lavapipe, which tests it without a GPU.
static const uint SIDE = 8, LANES = 8;
#include "cooperative.slangh"

ENTRY(8, 8)
