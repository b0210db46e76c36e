"""The one simulator, and the changes that it is given."""
