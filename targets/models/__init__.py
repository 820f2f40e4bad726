"""Models from PyTorch, ExecuTorch, TensorFlow Lite or a table, and what they cost on a device."""

from targets.models.loading import load_model
from targets.models.settings import ModelSettings

__all__ = ["ModelSettings", "load_model"]
