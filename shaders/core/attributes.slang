// The attributes that hostrt's compiler reads from a kernel. All are optional.
module attributes;

// The name to dispatch by. Defaults to the entry point's name, or to the file's stem for `main`.
[__AttributeUsage(_AttributeTargets.Function)]
public struct kernel_nameAttribute { string value; }

// A group of kernels, for listings.
[__AttributeUsage(_AttributeTargets.Function)]
public struct domainAttribute { string value; }

// One of several implementations that share a name and its arguments.
[__AttributeUsage(_AttributeTargets.Function)]
public struct variantAttribute { string value; }

// The element type that this entry point is for, such as "f32".
[__AttributeUsage(_AttributeTargets.Function)]
public struct dtypeAttribute { string value; }

// "experimental", "stable", "deprecated" or "internal".
[__AttributeUsage(_AttributeTargets.Function)]
public struct statusAttribute { string value; }

// Needs that the SPIR-V does not show, comma-separated: "subgroup_size=32, matrix=16x16x16".
[__AttributeUsage(_AttributeTargets.Function)]
public struct requiresAttribute { string value; }

// Of the variants that a device can run, the one with the highest priority is picked.
[__AttributeUsage(_AttributeTargets.Function)]
public struct priorityAttribute { int value; }

// The memory order that the kernel expects. With "nchw" a channels-last tensor is copied, with any other not.
[__AttributeUsage(_AttributeTargets.Function)]
public struct layoutAttribute { string value; }

// A label for kernels that are tuned together.
[__AttributeUsage(_AttributeTargets.Function)]
public struct tune_familyAttribute { string value; }

// Threads to launch on each axis, as expressions over the scalar arguments: "width, height".
[__AttributeUsage(_AttributeTargets.Function)]
public struct gridAttribute { string value; }

// For a kernel that computes much more than its bytes suggest: an expression for the values that it handles in all.
// hostrt cuts queued work into submissions by it, so that the driver does not take the device for hung.
[__AttributeUsage(_AttributeTargets.Function)]
public struct workAttribute { string value; }

// The specialization constants that are arguments, comma-separated. The others keep their defaults.
[__AttributeUsage(_AttributeTargets.Function)]
public struct constantsAttribute { string value; }

// On a slot or a buffer: its element type ("f32", "i32|u32", "any", or "dtype" for the kernel's
// own) and an expression for the fewest elements it may have.
[__AttributeUsage(_AttributeTargets.Var)] [__AttributeUsage(_AttributeTargets.Param)]
public struct bufferAttribute { string element_type; string count; }

// On a slot, a buffer, a pointer or a texture: an expression for each axis, in its own elements: "rows, columns".
// An axis that is only a scalar's name gives that scalar its value.
[__AttributeUsage(_AttributeTargets.Var)] [__AttributeUsage(_AttributeTargets.Param)]
public struct shapeAttribute { string value; }

// On a written buffer, slot, pointer or texture: a promise that the kernel writes every element and reads none before
// it has. An output that hostrt allocates for it is then not cleared first.
[__AttributeUsage(_AttributeTargets.Var)] [__AttributeUsage(_AttributeTargets.Param)]
public struct overwritesAttribute {}

// On a specialization constant: the values that a tuner may try, comma-separated: "64, 128, 256".
[__AttributeUsage(_AttributeTargets.Var)]
public struct tuneAttribute { string value; }

// On a scalar or a constant: the lowest and highest value that a dispatch may pass, as in ("0", "1").
[__AttributeUsage(_AttributeTargets.Var)] [__AttributeUsage(_AttributeTargets.Param)]
public struct boundsAttribute { string lowest; string highest; }
