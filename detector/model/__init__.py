"""The network, its description as plain data, and the files that hold it."""
