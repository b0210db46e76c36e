"""Which rows of different ranks are one operation."""
