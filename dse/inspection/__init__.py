"""One configuration of a model, taken apart: where each operator runs, why, and at what cost."""
