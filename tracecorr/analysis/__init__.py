"""From an aligned Run to a typed diagnosis. Nothing here words it, or reads or writes a file."""
