// The values of a constant that says how a tensor's elements are stored. hostrt/operators/kernels.py has the same numbers.
module formats;

// Indices are moved as WORD too, and keep their bits.
public static const uint WORD = 0, HALF = 1, BRAIN = 2;
