"""Benchmarks and result tables, made through the public API alone."""
