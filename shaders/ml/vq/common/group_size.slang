// The threads in a workgroup of the kernels that reduce or scan across one.
module group_size;

public static const uint GROUP_SIZE = 256;
