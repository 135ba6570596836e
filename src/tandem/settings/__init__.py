"""One schema for the Python API, flags, files and saved runs. Nothing here imports JAX."""
