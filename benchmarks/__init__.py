"""Benchmarks beside the peers, and validations too long for the tests."""
