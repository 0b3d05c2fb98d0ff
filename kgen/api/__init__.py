"""The library calls, and their dispatch to built plans."""
