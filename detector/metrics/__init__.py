"""Average precision, and why it is not higher."""
