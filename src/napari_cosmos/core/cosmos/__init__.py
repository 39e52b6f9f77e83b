"""The COSMOS method (Zhou et al.): arrays in, arrays out."""
