"""Questions across runs, and about jobs that were never run. All rest on the one replay."""
