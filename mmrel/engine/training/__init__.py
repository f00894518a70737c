"""Training a config, stage by stage."""
