"""Ready-to-run studies, one folder each. `dse init` copies them."""
