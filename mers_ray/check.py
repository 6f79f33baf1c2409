"""Test this machine in under five minutes, with no download and without Ray, and say what the paper would cost."""

import argparse
import sys
from collections.abc import Sequence

from mers_ray.cli.command import exit_code, program_name
from mers_ray.common.imports import large_imports


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=program_name("mers_ray.check"), description=__doc__)
    parser.add_argument("--no-timing", action="store_true", help="only check that the results are right")
    arguments = parser.parse_args(argv)
    return exit_code(lambda: _check(arguments), if_interrupted="The check is incomplete.")


def _check(arguments: argparse.Namespace) -> int:
    with large_imports():
        from mers_ray.selftest.command import run_self_test
    return run_self_test(with_timing=not arguments.no_timing)


if __name__ == "__main__":
    sys.exit(main())
