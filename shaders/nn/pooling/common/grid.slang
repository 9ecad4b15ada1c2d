// Launching workgroups whose size is no power of two, which `fold` cannot do.
module grid;

// This workgroup's number, where the grid is "min(groups, 512) * group_size, ceil_div(groups, 512)".
public uint group_number(uint3 group) { return group.y * 512 + group.x; }
