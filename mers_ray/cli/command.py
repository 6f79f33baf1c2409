"""Arguments and exit codes."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from mers_ray.common.errors import InputError, is_disk_full

FINISHED, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def path_argument(text: str) -> Path:
    return Path(text).expanduser()


def sweep_file_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument(
        "file", type=path_argument, help="a sweep file, or the name of a shipped one, such as quickstart"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting, or pin an axis; the key is dotted and the value is YAML",
    )
    parser.add_argument("--out", type=path_argument, default=Path("runs"), help="the output folder (default: runs)")
    return parser


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"--out: cannot write to {folder} ({error.strerror}). Choose another folder.") from error


def exit_code(command: Callable[[], int]) -> int:
    previous = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return command()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        if not is_disk_full(error):
            raise
        print("error: the disk is full. Make room, and the same command carries on from here.", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on from here.", file=sys.stderr)
        return INTERRUPTED
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
