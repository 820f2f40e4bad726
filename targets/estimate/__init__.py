"""Figures without a board: physics applied to a model's costs and a device profile."""
