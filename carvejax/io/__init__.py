"""Reading and writing tables. No module here imports JAX."""
