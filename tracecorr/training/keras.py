from __future__ import annotations

import sys
from typing import Any

from tracecorr.training.annotations import log, phase, step


def keras_callback() -> Any:
    """A callback for `model.fit` that records steps, epochs, test phases and metrics."""
    # The Keras that the script uses, which may be the older one that Horovod needs.
    keras: Any = sys.modules.get("tf_keras") or __import__("keras")
    training, testing = phase("train_step"), phase("eval")

    class Callback(keras.callbacks.Callback):  # type: ignore[misc]
        _epoch = 0
        _logged: frozenset[str] = frozenset()

        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            self._epoch = epoch

        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            training.__enter__()

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            training.__exit__()
            log(**{**(logs or {}), "epoch": self._epoch})
            self._logged = frozenset(logs or ())
            step()

        def on_test_begin(self, logs: Any = None) -> None:
            testing.__enter__()

        def on_test_end(self, logs: Any = None) -> None:
            testing.__exit__()

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            log(**{name: value for name, value in (logs or {}).items() if name not in self._logged})

    return Callback()
