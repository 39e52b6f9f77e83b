"""Rank tests, permutation P values and splines."""
