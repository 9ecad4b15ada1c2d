// Interleaves the codes for screen_cooperative_8.slang.
static const uint TILE = 8, LANES = 8;
#include "interleave.slangh"

ENTRY(8, 8)
