// Backward pooling of any rank, window and layout.
#include "general.slangh"

GENERAL("avg_pool_general_backward")
void average_backward(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, true, group, thread); }

GENERAL("max_pool_general_backward")
void maximum_backward(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, true, group, thread); }
