"""Readers of the output of well-known benchmark programs. Each raises MeasurementError."""
