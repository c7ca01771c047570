"""Which prior answers for which box."""
