"""Show what files were understood to hold, and what in them would stop a job.

  isotach inspect FILE… [SETTING=VALUE …]

For fields: data.variables, data.box, data.spacing, data.select and data.units, as in a job.
For tables: stations and utc_offset.
"""

from pathlib import Path
from typing import Any

from isotach.errors import InputError, require_choice

DOMAIN = ("variables", "box", "spacing", "select", "units")
SETTINGS = (*(f"data.{name}" for name in DOMAIN), "stations", "utc_offset")


def inspect_command(settings: list[str]) -> None:
    if not settings or {"-h", "--help"} & set(settings):
        return print(__doc__, end="")
    import pandas as pd

    from isotach.workflows.inspect import inspect

    paths: list[str] = []
    options: dict[str, Any] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if equals and name.replace(".", "").isidentifier() and not Path(setting).exists():
            require_choice("setting", name, SETTINGS)
            options[name.removeprefix("data.")] = text if name == "stations" else _value(setting)
        else:
            paths.append(setting)
    found = inspect(paths, **options)
    for name, fact in found.facts.items():
        print(f"{name}: {fact}")
    if found.variables:
        table = pd.DataFrame(found.variables).fillna("")
        table = table.loc[:, (table != "").any()]
        rows = [list(table.columns), *table.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print(
            "",
            *("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows),
            sep="\n",
        )
    print("\nWould stop a job:" if found.obstacles else "\nNothing found that would stop a job.")
    for obstacle in found.obstacles:
        print(f"- {obstacle}")


def _value(setting: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_overrides([setting])[0].value()
    except HydraException as error:
        raise InputError(f"{setting} cannot be read: {str(error).splitlines()[0]}") from error
