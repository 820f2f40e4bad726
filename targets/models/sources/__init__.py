"""The kinds of model that a study can name: PyTorch, a model file, or a table of stages."""
