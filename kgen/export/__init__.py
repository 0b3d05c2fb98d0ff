"""Plans as C source, for programs that have no Python."""
