"""Turns the operators of a program into costs over a whole space."""
