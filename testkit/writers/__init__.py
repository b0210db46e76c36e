"""Synthetic files in the formats that tracecorr reads."""
