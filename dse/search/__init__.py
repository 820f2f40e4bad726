"""Trying configurations: a whole space at once, or one trial after another."""
