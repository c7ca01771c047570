"""The network, its description and its file formats."""
