"""The text form of ops, workload files and the suites."""
