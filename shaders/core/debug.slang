// Checks that cost nothing unless the Device is checked. `printf` is Slang's own, and needs no import.
module debug;

// A checked Device raises KernelAssertionError if a thread finds `condition` false. The thread carries on.
// It is a printf with no format, since only an instruction with no body gets its caller's line.
[[vk::spirv_instruction(1, "NonSemantic.DebugPrintf")]]
public void assert(bool condition);
