"""Plotly figures, as plain dictionaries: its own classes take longer to build than to draw."""
