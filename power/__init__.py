"""Watts from wires and files."""

from power.errors import BenchError, Error, InputError

__all__ = ["BenchError", "Error", "InputError"]
