"""Memory samples from `perf mem` and `perf c2c`."""
