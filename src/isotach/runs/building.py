"""The model that a training job starts from: a new one, or a checkpoint to fine-tune."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from isotach.data.base import DataModule
from isotach.nn.model import Model
from isotach.runs.checkpoint import load_as

Builder = Callable[[Any], Any] | Mapping[str, Any]
Start = str | PathLike[str] | Model | None


def model_to_train[Kind: Model, Data: DataModule[Any]](
    kind: Callable[..., Kind],
    model: Builder,
    data: Data,
    init: Start,
    model_class: Any,
    period: str,
) -> tuple[Kind, Data]:
    """The model and its data. With `init`, `model` may hold the settings that are to differ."""
    if init is None:
        assert callable(model), "settings alone need init"
        built = model(data.summary)
        built.rebuilt()  # one that could not be loaded again fails before anything is written
        return built, data
    trained = load_as(kind, init, model_class)
    data = data.continuing(trained.summary)
    data.require_unseen(period)
    return trained.continued_on(data.summary, **({} if callable(model) else model)), data
