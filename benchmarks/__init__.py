"""Timings beside the peers, and the papers' figures. See docs/benchmarks.md."""
