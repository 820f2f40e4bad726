"""A run as people read it: in the terminal, as a page, as plots and as firmware settings."""
