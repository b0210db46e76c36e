from collections.abc import Callable

# Called with the bytes read so far and in all.
Progress = Callable[[int, int], None]
