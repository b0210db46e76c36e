class InputError(Exception):
    """The input cannot be used. The message names the file and the cause."""
