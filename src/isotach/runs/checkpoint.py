"""Load a model or a filter's ensembles from a checkpoint."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from isotach.data.datamodule import FieldsDataModule
from isotach.data.layout import Layout
from isotach.errors import InputError, listing
from isotach.forecast.network import NetworkForecaster
from isotach.forecast.transition import TransitionModel
from isotach.nn.checkpoint import read, write
from isotach.nn.model import Model
from isotach.runs.format1 import MODEL_CLASSES, MOVED_CLASSES


def save(model: Model, path: Path) -> None:
    write(model.to_checkpoint(), path)


def load(path: str | PathLike[str], model_class: Any = None) -> Any:
    """The trained model, on the CPU and ready to predict.

    A checkpoint never names code to run, so give `model_class` if the model or its network is
    your own.
    """
    file, content = read(path, "model.ckpt")
    if not all(isinstance(content.get(key), str) for key in ("family", "model")):
        raise InputError(f"{file} holds no trained model.")
    if isinstance(model_class, type) and issubclass(model_class, Model):
        return model_class.from_file(file, content)
    name = MODEL_CLASSES.get(f"{content['family']}/{content['model']}", content["model"])
    own = own_class(MOVED_CLASSES.get(name, name))
    if own is None or not issubclass(own, Model):
        raise InputError(
            f"{file} holds a {name}, which is not one of Isotach's models. "
            f"Name its class with model_class={name}."
        )
    is_network = model_class is not None and own is NetworkForecaster
    return own.from_file(file, content, **({"network": model_class} if is_network else {}))


def own_class(name: str) -> type | None:
    """Isotach's class of that import path. Nothing else is imported to look for it."""
    try:
        found = resolve_name(name) if name.startswith("isotach.") else None
    except ImportError, AttributeError, ValueError:
        return None
    return found if isinstance(found, type) and found.__module__.startswith("isotach.") else None


def load_as[Kind](kind: Callable[..., Kind], source: Any, model_class: Any = None) -> Kind:
    """A model of one family, from its checkpoint or as it is given, and ready to predict."""
    model: Any = source if isinstance(source, Model) else load(source, model_class)
    if not issubclass(type(model), cast(type, kind)):
        raise InputError(f"{source} holds a {model.family} model; use experiment={model.family}.")
    return cast(Kind, model.eval())


def save_ensembles(states: dict[str, Any], data: FieldsDataModule, path: Path) -> None:
    write({"ensembles": states, "layout": data.layout.to_plain(), "step": data.step}, path)


def load_ensembles(
    path: str | PathLike[str], model: TransitionModel, data: FieldsDataModule
) -> dict[str, Any]:
    """The states in which an earlier run left its filter and its baselines."""
    file, content = read(path, "ensemble.ckpt")
    if "ensembles" not in content:
        raise InputError(f"{file} holds no ensemble. Give the folder of an assimilation run.")
    theirs, layers = Layout.from_plain(content["layout"]), model.history * model.channels
    shape = next(iter(content["ensembles"].values()))["ensemble"].shape[1:]
    same = theirs.channels == data.layout.channels and shape == (layers, *data.grid.shape)
    if not same or content["step"] != data.step or not theirs.grid.matches(data.grid):
        raise InputError(f"{file} is of another model: {listing(theirs.labels)} on {theirs.grid}.")
    return content["ensembles"]
