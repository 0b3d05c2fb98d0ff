"""Jinja templates: loops, barriers and PTX."""
