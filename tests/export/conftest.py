from tests.inference.models import checkpoint, private_folders

__all__ = ["checkpoint", "private_folders"]
