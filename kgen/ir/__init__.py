"""Plain data: indices, values, layouts, stages, plans and targets, and their NumPy interpreter."""
