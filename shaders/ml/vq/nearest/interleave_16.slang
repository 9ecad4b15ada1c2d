// Interleaves the codes for screen_cooperative_16.slang.
static const uint TILE = 16, LANES = 32;
#include "interleave.slangh"

ENTRY(16, 32)
