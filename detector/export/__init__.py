"""Writing a model in the formats of other programs, one module for each format."""
