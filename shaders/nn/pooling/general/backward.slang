// Backward pooling of any rank, window and layout.
#define INDICES_COUNT "source_count"
// The most windows that span an input along an axis.
#define GATHERED(axis) "min(ceil_div(" axis "_extent, " axis "_stride_value), " axis "_outputs)"
#include "general.slangh"

GENERAL("avg_pool_general_backward")
void average_backward(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, true, group, thread); }

GENERAL("max_pool_general_backward")
void maximum_backward(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, true, group, thread); }
