"""A board on a serial port, with or without a meter."""
