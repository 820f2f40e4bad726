"""A run in memory: its plan, its records, and the one result that each configuration has."""
