"""A checkpoint holds tensors and plain values only, so that loading one runs nothing."""

import pickle
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from lightning.fabric.utilities import move_data_to_device

from isotach.data.fields import find_files
from isotach.errors import InputError
from isotach.files import written_whole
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
        "format_version": FORMAT_VERSION,
        "family": family_of(model),
        "model": model.name if own else f"{type(model).__module__}.{type(model).__qualname__}",
        "settings": {name: value for name, value in model.hparams.items() if name != "summary"},
        "summary": model.summary.to_plain(),
        "state_dict": move_data_to_device(dict(model.state_dict()), "cpu"),
    }
    with written_whole(path) as scratch:
        torch.save(content, scratch)


def load(path: str | PathLike[str], model_class: Any = None) -> Model:
    """The trained model, on the CPU and ready to predict. Name the class if it is your own."""
    file, *others = find_files(path)
    if others:
        raise InputError(f"{path} matches {1 + len(others)} files; give one checkpoint.")
    file = find_files(file / "model.ckpt")[0] if file.is_dir() else file
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise InputError(f"{file} is damaged, or is not an Isotach checkpoint.") from error
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{file} is not an Isotach checkpoint.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{file} has format {content['format_version']}, and this Isotach reads up to "
            f"{FORMAT_VERSION}. Upgrade Isotach."
        )
    own = {model.name: model for model in OWN_MODELS.get(content["family"], ())}
    model_class = model_class or own.get(content["model"])
    if model_class is None:
        raise InputError(
            f"{file} holds a {content['model']}, which is not one of Isotach's models. "
            "Name its class with model_class."
        )
    model = model_class(
        model_class.summary_type.from_plain(content["summary"]), **content["settings"]
    )
    model.load_state_dict(content["state_dict"])
    return model.eval()


def load_as(kind: Callable[..., Kind], path: str | PathLike[str], model_class: Any = None) -> Kind:
    model = load(path, model_class)
    if not isinstance(model, cast(type, kind)):
        family = family_of(model)
        raise InputError(f"{path} holds a {family} model; evaluate it with experiment={family}.")
    return cast(Kind, model)
