"""The run folder, and the database that holds sampled trials."""
