"""Opens a saved executable as the kind of executor that saved it."""

import os

from .executor import Executor
from .loaded import LoadedExecutor, restore_file
from .training import TrainingExecutor


class LoadedTrainingExecutor(LoadedExecutor, TrainingExecutor):
    def destroy(self) -> None:
        """It has no model to hand the weights to, and so keeps them."""
        with self._lock:
            super().destroy()
            self._current = self._restored


def load(path: str | os.PathLike[str]) -> Executor:
    """The executor that `save` wrote. It needs neither the model's source nor a compile."""
    restored = restore_file(path)
    return (LoadedTrainingExecutor if restored.executable.training else LoadedExecutor)(restored)
