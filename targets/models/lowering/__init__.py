"""Lowers a PyTorch model with ExecuTorch. This imports torch, so only the worker runs it."""
