"""What a configuration is tried on."""
