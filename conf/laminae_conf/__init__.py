"""The Hydra configs: config.yaml and the built-in experiments."""
