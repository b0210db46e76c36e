"""Turns files into a Run. Importing this package loads no library, so the CLI starts quickly."""
