"""Learn a filter's localization and inflation, and fine-tune its model, by cycling it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import signature
from os import PathLike
from typing import Any

import pandas as pd

from isotach.assimilation.experiment import Experiment
from isotach.assimilation.filters import EnKF
from isotach.assimilation.learning import FilterLearner
from isotach.assimilation.networks import Network
from isotach.data.datamodule import FieldsDataModule
from isotach.errors import InputError, require_choice
from isotach.forecast.converted import on_data
from isotach.forecast.lorenz96 import FORCING, Lorenz96
from isotach.forecast.transition import TransitionModel
from isotach.progress import say
from isotach.runs import checkpoint
from isotach.runs.resuming import fit
from isotach.runs.trainer import TrainerOptions, begin_job, device_count
from isotach.workflows.assimilate import RESULTS, assimilate, lorenz96_data, require_usable
from isotach.workflows.run_folder import RunFolder

LORENZ_TRAINING_STEPS = 2000


def learn_filter(
    ckpt: str | PathLike[str] | TransitionModel,
    data: FieldsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    filter: EnKF = EnKF(),  # noqa: B008  (frozen)
    observations: Network = Network(),  # noqa: B008  (frozen)
    learning: Mapping[str, Any] | None = None,
    model_class: type | None = None,
    baselines: Sequence[str] = (),
    period: str = "test",
    seed: int = 0,
    **settings: Any,
) -> pd.DataFrame:
    """Save the model with what was learned, and score it beside the `untrained` filter.

    `learning` holds the settings of `FilterLearner`. Other settings are those of `assimilate`.
    """
    device = begin_job(trainer, seed, period)
    if not isinstance(filter, EnKF) or filter.lag or filter.learned is False:
        raise InputError("learn_filter takes filter=enkf, denkf or letkf, with no lag or learned.")
    if device_count(trainer) > 1:
        raise InputError("learn_filter runs on one device.")
    for name in settings:
        require_choice("setting", name, signature(assimilate).parameters)
    run.keep(data, ckpt, observations)
    untrained = checkpoint.load_as(TransitionModel, ckpt, model_class)
    tuned = untrained.rebuilt().eval().to(device)
    model, served = on_data(tuned, data)
    served.require_unseen(period)
    require_usable(Experiment(served, observations, period, seed), baselines, settings)
    experiment = Experiment(served, observations, "val", seed, reported_from="train")
    learner = FilterLearner(model, filter, experiment, **learning or {})
    if period == "val" and learner.times[-1] >= served.times("val")[0]:
        raise InputError("Real observations of the validation period are learned; use period=test.")
    facts = served.describe() | {"Learning": f"on the {learner.loss}"}
    run.start(facts, {"data": served.fingerprints("val", "")["data"]}, ["model.ckpt", *RESULTS])

    fit(learner, trainer, run, "the filter's parameters")
    tuned.learned_filter = learner.result().learned_filter
    used = {"train": learner.times[[0, -1]].tolist(), "val": learner.times[[0, -1]].tolist()}
    earlier = [*tuned.summary.earlier, {"periods": used, "simulated": served.simulated}]
    tuned.summary = replace(tuned.summary, earlier=earlier)  # so that it is never scored on those
    run.write_model(tuned)
    settings |= {"baselines": baselines, "period": period, "trainer": trainer, "seed": seed}
    others = {"untrained": (untrained, filter)}
    return assimilate(
        tuned, data, run, filter=filter, observations=observations, others=others, **settings
    )


def learn_lorenz96_forcing(
    run: RunFolder, *, first_guess: float, cycles: int, seed: int = 0, **settings: Any
) -> pd.DataFrame:
    """Start from a wrong forcing, and learn it from the observations' likelihood alone."""
    data = lorenz96_data(LORENZ_TRAINING_STEPS, cycles, seed)
    wrong = Lorenz96(data.summary, forcing=first_guess)
    scores = learn_filter(wrong, data, run, cycles=cycles, seed=seed, **settings)
    forcing = checkpoint.load(run.path).forcing.item()
    say(f"The forcing went from {first_guess:g} to {forcing:.3f}; the true one is {FORCING:g}.")
    return scores
