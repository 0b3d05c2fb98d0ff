"""The C spelling of expressions, and the Jinja environment that puts them into kernels."""
