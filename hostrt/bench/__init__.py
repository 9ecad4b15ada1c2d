"""The benchmark suites behind `hostrt bench`."""
