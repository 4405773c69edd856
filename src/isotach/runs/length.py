"""The length of a training that the user has not limited."""

import math
from typing import Any

from isotach.runs.trainer import TrainerOptions

LIMITS = "max_epochs", "max_steps", "max_time"
VALIDATIONS = 15  # at most


def with_own_length(
    model: Any, data: Any, trainer: TrainerOptions
) -> tuple[TrainerOptions, dict[str, str]]:
    """The trainer's options with the model's `training_batches`, and that choice in words."""
    options = dict(trainer or {})
    if any(options.get(name) is not None for name in LIMITS):
        return options, {}
    batches = model.training_batches(data.batch_size, data.device.type)
    per_epoch = data.epoch_batches or len(data.train_dataloader())
    epochs = max(1, math.ceil(batches / per_epoch))
    options.setdefault("check_val_every_n_epoch", every := math.ceil(epochs / VALIDATIONS))
    options["max_epochs"] = epochs = max(1, round(epochs / every)) * every
    return options, {
        "Length": f"{epochs} epochs of {per_epoch} batches of {data.batch_size}, chosen for this "
        f"record on {data.device.type}; trainer.max_epochs sets another length"
    }
