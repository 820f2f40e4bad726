"""Readers of compiled model files. They need neither torch nor Vela."""
