"""Equal training times for models that are compared."""

import time
from datetime import timedelta

import torch
from lightning.pytorch.callbacks import Timer


class ProcessorTime(Timer):
    """Counts the time on the cores, so that other work on the machine takes none from a model."""

    def on_train_start(self, *_):
        self.began = time.process_time()

    def time_elapsed(self, stage=None):
        now = time.process_time()
        return (now - getattr(self, "began", now)) / torch.get_num_threads()


def limited_to(minutes):
    """A Trainer's options."""
    timer = Timer if torch.cuda.is_available() else ProcessorTime
    return {"callbacks": [timer(timedelta(minutes=minutes))], "max_epochs": -1}
