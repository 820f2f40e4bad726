"""The default sampler: physics as the prior, and a residual for what physics misses."""
