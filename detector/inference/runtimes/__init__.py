"""The libraries that can run a network, one module for each. Each is imported only when it is used."""
