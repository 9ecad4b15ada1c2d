"""Plain NumPy statements of what the built-in kernels compute, in float64."""
