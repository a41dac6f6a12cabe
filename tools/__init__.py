"""Training and benchmarks. Nothing here is installed."""
