"""Data sets on disk: reading their files into `Records`, checking them, splitting them and writing them."""
