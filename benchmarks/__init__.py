"""mmrel beside its baselines: `python -m benchmarks`."""
