"""StabMap operations on AnnData and MuData."""
