"""Finds the firmware settings that meet a deadline on the least power."""
