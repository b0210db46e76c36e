"""The summary that stays in a run folder when old detail goes. docs/disk.md has its form."""
