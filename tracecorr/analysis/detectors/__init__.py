"""Each looks for one kind of loss."""
