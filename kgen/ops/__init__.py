"""One file per primitive: its formula as stages, and an independent float64 reference."""
