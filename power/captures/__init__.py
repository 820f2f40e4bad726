"""Saved captures."""
