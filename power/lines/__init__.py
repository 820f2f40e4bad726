"""Reads the lines that a sketch or tegrastats prints, for a live meter and a saved log alike."""
