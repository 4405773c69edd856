"""Where the Hydra tree is, and how to tell a user what it offers."""

import argparse
import re
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig

from isotach.errors import listing, require_choice
from isotach.files import find_files

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
PATH_SETTINGS = (
    "forecast",
    "typing",
    "reports",
    "url",
    "search.storage",
    "ckpt",
    "input",
    "archive",
    "era5",
    "data.path",
    "data.observations",
    "data.stations",
    "observations",
    "observations.path",
    "observations.stations",
    "continue_from",
)


def normalized(setting: str) -> str:
    """Let every Trainer argument through, and paths with characters that Hydra reserves."""
    name, _, value = setting.partition("=")
    if name == "out":  # even a list: it is one folder, and a saved config may lack it
        return "++out='{}'".format(value.replace("'", r"\'"))
    if name.startswith("trainer.") or name in ("overwrite", "resume"):
        return f"++{setting}"
    if name in PATH_SETTINGS and value != "null" and re.fullmatch(r"""[^\['"$,][^,$]*""", value):
        return "{}='{}'".format(name, value.replace("'", r"\'"))
    return setting


def saved_config(settings: list[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags that run a saved config, if one is named, and the other settings."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--config-name", "-cn", default="config")
    flags, rest = parser.parse_known_args(settings)
    named = [setting.removeprefix("config=") for setting in rest if setting.startswith("config=")]
    if flags.config_path:
        named.append(
            str(Path(flags.config_path, flags.config_name.removesuffix(".yaml") + ".yaml"))
        )
    if not named:
        return [], settings
    file = find_files(named[-1])[0].resolve()
    file = find_files(file / "config.yaml")[0] if file.is_dir() else file
    rest = [setting for setting in rest if not setting.startswith("config=")]
    hydra = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
    hydra += ["hydra.run.dir=.", "hydra.sweep.dir=${out}", "hydra.sweep.subdir=."]
    flags_for_hydra = [f"--config-path={file.parent}", f"--config-name={file.stem}"]
    return [*flags_for_hydra, f"--config-dir={CONF}"], [*rest, *hydra]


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
    if "hydra.run.dir=." in settings:  # a saved config, which has no groups to choose from
        return str(error).partition("\n    full_key")[0].replace("\n", " ")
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
