"""Hydra's command-line flags. Its own parser cannot be built on Python 3.14."""

from argparse import ArgumentParser

INFO = "all", "config", "defaults", "defaults-tree", "plugins", "searchpath"


def flags_parser(command: str) -> ArgumentParser:
    parser = ArgumentParser(f"isotach {command}", add_help=False)
    parser.add_argument("overrides", nargs="*", help="settings, as NAME=VALUE")
    for switch in ("--help -h", "--multirun -m", "--run -r", "--resolve"):
        parser.add_argument(*switch.split(), action="store_true")
    for option in ("--package -p", "--config-path -cp", "--config-name -cn", "--config-dir -cd"):
        parser.add_argument(*option.split())
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=INFO)
    return parser
