"""`detector train -m`: runs a job for each combination of settings, and ranks them."""

from detector.commands.sweep.jobs import sweep

__all__ = ["sweep"]
