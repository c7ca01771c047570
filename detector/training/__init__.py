"""The Lightning module, its data module and its callbacks."""
