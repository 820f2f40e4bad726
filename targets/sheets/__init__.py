"""The form of a table: from a file to columns of cells, for results and for stage costs alike."""
