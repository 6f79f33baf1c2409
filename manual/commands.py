"""The reference for the commands, from the same parsers as their --help."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from unittest import mock

from manual.docstrings import table
from mers_ray.__main__ import COMMANDS, main


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`mers-ray sweep` and `python -m mers_ray.sweep` are the same command, and so it is for the others. A command "
        "exits with 0 if everything finished, 1 if something failed, 2 on bad input, and 130 if it was interrupted."
    )
    for command in COMMANDS:
        with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as printed, suppress(SystemExit):
            main([command, "--help"])
        yield from _described(command, printed.call_args.args[0])


def _described(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    rows, subcommands = [], {}
    for action in parser._actions:
        if isinstance(action.choices, dict):
            subcommands = action.choices
        elif action.dest != "help" and action.help != argparse.SUPPRESS:
            value = [] if action.nargs == 0 else [action.metavar or action.dest.upper()]
            rows.append((f"`{' '.join([*action.option_strings, *value])}`", action.help % vars(action)))
    yield from (f"## `mers-ray {command}`", parser.description, table(("Argument", "Meaning"), rows), parser.epilog)
    for name, inner in subcommands.items():
        yield from _described(f"{command} {name}", inner)
