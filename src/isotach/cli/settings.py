"""Where the Hydra tree is, and how to tell a user what it offers."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig

from isotach.errors import listing, require_choice

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def normalized(setting: str, adds: bool = False) -> str:
    """A setting in Hydra's grammar. With `adds`, the config need not have it yet.

    Any Trainer argument is let through. A value that Hydra cannot parse is text, and so is the
    name of a file that it would take for a list, a sweep or an interpolation.
    """
    name, equals, value = setting.partition("=")
    if (adds or name.startswith("trainer.") or name == "out") and name[0] not in "+~":
        name = f"++{name}"
    path = Path(value).expanduser() if re.search(r"[,\[{]", value) else None
    is_file = path and (os.path.lexists(path) or (value[0] != "[" and glob.glob(str(path))))  # noqa: PTH207
    is_text = bool(is_file) or name.lstrip("+") == "out"
    try:
        OverridesParser.create().parse_overrides([setting])
    except HydraException:
        is_text = True
    return (
        name
        + equals
        + (
            QuotedString(literal(value), Quote.single).with_quotes()
            if is_text and equals
            else value
        )
    )


def literal(settings: Any, as_path: bool = False) -> Any:
    """Resolved settings, with nothing that OmegaConf would resolve once more."""
    if isinstance(settings, dict):
        return {name: literal(value, as_path) for name, value in settings.items()}
    if isinstance(settings, list):
        return [literal(value, as_path) for value in settings]
    if as_path and isinstance(settings, str) and "${" in settings:
        return Path(settings)  # `instantiate` resolves twice, which undoes an escape
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", settings) if isinstance(settings, str) else settings


def require_model_of(family: str, model: str) -> None:
    """Refuse one of our models in an experiment of another family."""
    files = {file.stem: file.read_text("utf-8") for file in CONF.glob("model/*.yaml")}
    own = [
        name for name, text in files.items() if re.search(rf"isotach\.{family}\.|workflow", text)
    ]
    if model in files:
        require_choice(f"{family} model", model, sorted(own))


def explain(error: Exception, command: str, settings: list[str]) -> str:
    """Name the first setting that does not exist and list its neighbours, or quote Hydra."""
    groups = {
        folder.name: sorted(file.stem for file in folder.glob("*.yaml"))
        for folder in CONF.iterdir()
        if folder.is_dir()
    }
    if "hydra/launcher" in str(error):
        return "No such launcher. Those of joblib and submitit come with: pip install '.[cluster]'"
    pairs = [setting.split("=", 1) for setting in settings if re.match(r"[\w.]+=", setting)]
    choices = [(name, value.split(",")) for name, value in pairs if name in groups]
    for name, values in choices:
        for value in values:
            if value not in groups[name]:
                return f"No {name} {value!r}. Available: {listing(groups[name])}."
    chosen: list[str] = []
    with initialize_config_dir(str(CONF), version_base="1.3"):
        for name, values in sorted(choices, key=lambda choice: choice[0] != "experiment"):
            try:
                compose(command, [*chosen, f"{name}={values[0]}"])
            except HydraException:
                return f"This job takes no {name}=. Run it with --help to see its settings."
            chosen.append(f"{name}={values[0]}")
        config = compose(command, chosen)
    for name, _ in pairs:
        if name not in groups and (problem := _unknown(config, name)):
            return problem
    return str(error).partition("\nSee https://")[0].partition("\n    full_key")[0].strip()


def _unknown(config: DictConfig, name: str) -> str | None:
    node, path = config, ""
    for part in name.split("."):
        if path == "" and part == "hydra":
            return None
        keys = [str(key) for key in node if not str(key).startswith("_")]
        if part not in keys:
            return f"No setting {name!r}. Available: {listing(path + key for key in keys)}."
        child = node.get(part) if part in node else None
        if not isinstance(child, DictConfig):
            return None
        node, path = child, f"{path}{part}."
    return None
