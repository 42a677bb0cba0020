"""Integrals, sums and quantiles of many one-dimensional densities at once.

Arrays have one row for each density. ``chart``, ``locate`` and ``panel`` run on NumPy and JAX
arrays alike. On them stand two integrators: ``adaptive`` runs on the host, compiles nothing and
searches until it has all the mass; ``march`` is traceable and reports its error.
"""
