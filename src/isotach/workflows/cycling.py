"""Drive the filter's callback through its cycles with a Trainer."""

import numpy as np
from lightning import Callback
from torch import nn

from isotach.assimilation.callback import Assimilation, Cycled
from isotach.assimilation.experiment import Cycles
from isotach.data.record import Record
from isotach.runs.resuming import KeepCycling
from isotach.runs.run import Run
from isotach.runs.trainer import TrainerOptions, quiet_trainer, scoring_options


def cycle(
    model: nn.Module,
    cycling: Assimilation,
    *others: Callback,
    record: Record,
    times: np.ndarray,
    run: Run,
    name: str,
    trainer: TrainerOptions,
    logged: bool = True,
) -> None:
    """Run the cycles at `times`, but for those that an interrupted run has already done."""
    callbacks = [cycling, *others, KeepCycling(run, name, cycling, *others)]
    if len(left := times if cycling.time is None else times[times > cycling.time]):
        options, log_to = scoring_options(trainer, shared=True), run if logged else None
        with quiet_trainer(options, f"Cycling {name}", callbacks=callbacks, log_to=log_to) as own:
            own.test(Cycled(model), Cycles(record, left).loader(batch_size=1), verbose=False)
