"""A simulated board, which is reached only through the bytes of its ports."""
