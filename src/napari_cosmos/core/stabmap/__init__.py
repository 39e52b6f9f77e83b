"""StabMap (Ghazanfar et al.): arrays in, arrays out."""
