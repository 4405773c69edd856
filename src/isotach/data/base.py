"""What all DataModules share: their loaders' settings, and serving a model that is trained."""

import sys
from copy import copy
from functools import cached_property
from typing import Any, Self

import dask
import torch
from lightning import LightningDataModule
from xarray.backends.file_manager import FILE_CACHE

from isotach.errors import InputError, require_count

DISK_WORKERS = 2


class DataModule[Summary: Any](LightningDataModule):
    """
    Args:
        workers: Processes that read batches while the model trains. By default there are two for
            data that stays on disk, and none for data in memory, where a batch is one gather.
        prefetch: The batches that each worker reads ahead.
        pin_memory: By default, on a GPU.
    """

    trained_on: Summary | None = None
    fine_tunes = False

    def __init__(
        self,
        workers: int | None = None,
        prefetch: int | None = None,
        pin_memory: bool | None = None,
    ) -> None:
        super().__init__()
        require_count("data.workers", workers or 0, least=0)
        require_count("data.prefetch", 1 if prefetch is None else prefetch)
        self.workers, self.prefetch, self.pin_memory = workers, prefetch, pin_memory
        self.device, self._served = torch.device("cpu"), None

    @cached_property
    def summary(self) -> Summary:
        raise NotImplementedError

    @property
    def sources(self) -> list[Any]:
        """The paths or datasets that it reads, which a run must not replace."""
        raise NotImplementedError

    def require_unseen(self, period: str) -> None:
        """Refuse to score data that the trained model was fitted or selected on."""
        raise NotImplementedError

    def unread(self) -> Self:
        """A copy with the same settings, which has read nothing yet."""
        other = copy(self)
        other._served = None
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        return other

    def conformed_to(self, trained_on: Summary) -> Self:
        """A copy with a trained model's variables and grid and, by default, its split."""
        other = self.unread()
        other.trained_on, other.fine_tunes = trained_on, False
        return other

    def continuing(self, trained_on: Summary) -> Self:
        """A copy for fine-tuning: a trained model's variables and scaling, on the data's grid."""
        other = self.conformed_to(trained_on)
        other.fine_tunes = True
        other.summary = trained_on.continued_on(other.summary)
        return other

    @property
    def served(self) -> Self:
        """This data as the Trainer's model needs it. Loaders read from here."""
        return self._served or self

    def setup(self, stage: str) -> None:
        if self.trainer is None:
            return
        model, self.device = self.trainer.lightning_module, self.trainer.strategy.root_device
        summary: Any = getattr(model, "summary", None)
        if summary is None or summary is vars(self).get("summary"):
            self._served = None
        elif stage != "fit":
            self._served = None if summary is self.trained_on else self.conformed_to(summary)  # type: ignore[assignment]
        else:
            self._served = served = self.continuing(summary)  # type: ignore[assignment]
            if not summary.fits(served.summary):
                raise InputError(
                    "The model is for another grid. To fine-tune it here, use "
                    "data = data.continuing(model.summary) and model.continued_on(data.summary)."
                )
            model.summary = served.summary
        if stage == "test" and self.served.trained_on is not None:
            self.served.require_unseen("test")

    def loader_options(self, in_memory: bool) -> dict[str, Any]:
        # Unless it is forked, a worker imports the user's script again, which few scripts allow.
        method = "fork" if sys.platform == "linux" else None
        default = DISK_WORKERS if method and not in_memory else 0
        workers = default if self.workers is None else self.workers
        pinned = self.device.type == "cuda" if self.pin_memory is None else self.pin_memory
        ahead: dict[str, Any] = {"prefetch_factor": self.prefetch, "worker_init_fn": _start_worker}
        ahead["multiprocessing_context"] = method
        return {"num_workers": workers, "pin_memory": pinned} | (ahead if workers else {})


def _start_worker(_: int) -> None:
    FILE_CACHE.clear()  # processes that share an open file would move each other's position in it
    dask.config.set(scheduler="synchronous")  # threads do not survive a fork
