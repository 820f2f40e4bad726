"""The only code that imports torch. It runs in a worker process."""
