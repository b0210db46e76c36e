"""What a training script may call. It is optional, and does nothing outside `tracecorr run`.

It is lent to jobs that lack tracecorr, so it needs only Python 3.8 and its standard library.
"""

from tracecorr.training.annotations import log, phase, step
from tracecorr.training.buckets import BucketSampler
from tracecorr.training.keras import keras_callback

__all__ = ["BucketSampler", "keras_callback", "log", "phase", "step"]
