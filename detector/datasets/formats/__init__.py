"""One parser per label format."""
