"""Maximisation, diagnosis, covariances and bias correction."""
