// Forward pooling of any rank, window and layout.
#define INDICES_COUNT "result_count"
// About the most taps of a window along an axis.
#define GATHERED(axis) "min(ceil_div(" axis "_extent, " axis "_parts_value * " axis "_dilation), " axis "_inputs)"
#include "general.slangh"

GENERAL("avg_pool_general")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, false, group, thread); }

GENERAL("max_pool_general")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, false, group, thread); }

GENERAL("argmax_pool_general")
void maximum_with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, false, group, thread); }
