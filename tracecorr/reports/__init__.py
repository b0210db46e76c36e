"""A Report, for people and for programs."""
