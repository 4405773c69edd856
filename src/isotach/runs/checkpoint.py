"""A checkpoint holds tensors and plain values only, so that loading one runs nothing."""

import pickle
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from lightning.fabric.utilities import move_data_to_device

from isotach.data.datamodule import FieldsDataModule
from isotach.data.layout import Layout
from isotach.errors import InputError, listing
from isotach.files import find_files, written_whole
from isotach.forecast.thesis import ThesisForecaster
from isotach.forecast.transition import TransitionModel
from isotach.forecast.unet import UNetForecaster
from isotach.maptyping.batch_som import BatchSOMTyping
from isotach.maptyping.model import TypingModel
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.retrieval.cddpm import CDDPM
from isotach.retrieval.cnn import CNN, SENet
from isotach.retrieval.model import RetrievalModel
from isotach.retrieval.published_diffusion import DDPM, PaperCDDPM
from isotach.retrieval.unet import DressedUNet, UNetRegression

FORMAT_VERSION = 1
OWN_MODELS: dict[str, tuple[Any, ...]] = {
    "forecast": (UNetForecaster, ThesisForecaster),
    "maptyping": (SoftSOMTyping, BatchSOMTyping),
    "retrieval": (CDDPM, PaperCDDPM, DDPM, CNN, SENet, UNetRegression, DressedUNet),
}
FAMILIES = {"forecast": TransitionModel, "maptyping": TypingModel, "retrieval": RetrievalModel}
Model = TransitionModel | TypingModel | RetrievalModel
Kind = TypeVar("Kind")


def family_of(model: Model) -> str:
    return next(family for family, kind in FAMILIES.items() if isinstance(model, kind))


def save(model: Model, path: Path) -> None:
    own = type(model) in OWN_MODELS[family_of(model)]
    content = {
        "family": family_of(model),
        "model": model.name if own else f"{type(model).__module__}.{type(model).__qualname__}",
        "settings": {name: value for name, value in model.hparams.items() if name != "summary"},
        "summary": model.summary.to_plain(),
        "state_dict": dict(model.state_dict()),
    }
    write(content, path)


def load(path: str | PathLike[str], model_class: Any = None) -> Model:
    """The trained model, on the CPU and ready to predict. Name the class if it is your own."""
    file, content = read(path, "model.ckpt")
    if not all(isinstance(content.get(key), str) for key in ("family", "model")):
        raise InputError(f"{file} holds no trained model.")
    own = {model.name: model for model in OWN_MODELS.get(content["family"], ())}
    model_class = model_class or own.get(content["model"])
    if model_class is None:
        raise InputError(
            f"{file} holds a {content['model']}, which is not one of Isotach's models. "
            "Name its class with model_class."
        )
    try:
        summary = model_class.summary_type.from_plain(content["summary"])
        model = model_class(summary, **content["settings"])
        model.load_state_dict(content["state_dict"])
    except (TypeError, LookupError, RuntimeError, AttributeError) as error:
        raise InputError(f"{file} is damaged, or is not of a {model_class.__name__}.") from error
    return model.eval()


def load_as(kind: Callable[..., Kind], source: Any, model_class: Any = None) -> Kind:
    """A model of one family, from its checkpoint or as it is given."""
    model = source if isinstance(source, Model) else load(source, model_class)
    if not isinstance(model, cast(type, kind)):
        family = family_of(model)
        raise InputError(f"{source} holds a {family} model; evaluate it with experiment={family}.")
    return cast(Kind, model)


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


def write(content: dict[str, Any], path: Path) -> None:
    with written_whole(path) as scratch, scratch.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION} | move_data_to_device(content, "cpu"), file)


def read(path: str | PathLike[str], name_in_folder: str) -> tuple[Path, dict[str, Any]]:
    file, *others = find_files(path)
    if others:
        raise InputError(f"{path} matches {1 + len(others)} files; give one checkpoint.")
    file = find_files(file / name_in_folder)[0] if file.is_dir() else file
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise InputError(f"{file} is damaged, or is not an Isotach checkpoint.") from error
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise InputError(f"{file} is not an Isotach checkpoint.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{file} has format {content['format_version']}, and this Isotach reads up to "
            f"{FORMAT_VERSION}. Upgrade Isotach."
        )
    return file, content
