"""Domains from a few annotated cells. Only `features` imports torch."""
