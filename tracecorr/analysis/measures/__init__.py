"""Figures and tables that describe a job, and judge nothing."""
