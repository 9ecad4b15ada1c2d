"""Finding out what kernels do: checked mode, the safeguard of software drivers, error reports and profiles."""
