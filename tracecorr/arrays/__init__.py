"""Grouping, sorting and interval arithmetic on NumPy and Arrow arrays."""
