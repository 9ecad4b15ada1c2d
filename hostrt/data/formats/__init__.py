"""One module for each file format, with its `read`, and its `write` if hostrt writes it."""
