"""The `carvejax` command. The analyses are imported lazily, so `--help` loads neither NumPy nor JAX."""
