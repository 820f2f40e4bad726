"""The budget, and the verdict and the front that it gives to a set of results."""
