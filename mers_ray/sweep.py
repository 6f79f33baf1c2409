"""Run every combination in a sweep file. The same command again resumes, and skips what is finished."""

import argparse
import sys
from collections.abc import Sequence

from mers_ray.cli.command import exit_code, path_argument
from mers_ray.cli.options import add_revision_options, check_revision_options, sweep_file_parser
from mers_ray.common.imports import large_imports


def main(argv: Sequence[str] | None = None) -> int:
    parser = sweep_file_parser("mers_ray.sweep", __doc__)
    parser.add_argument(
        "--dry-run", action="store_true", help="check the file, count its runs, and show its data if present"
    )
    parser.add_argument("--json", action="store_true", help="with --dry-run, print the counts as JSON")
    parser.add_argument(
        "--estimate", action="store_true", help="a dry run that times a few steps, to tell hours and disk"
    )
    parser.add_argument(
        "--contact-sheet", type=path_argument, metavar="PNG", help="with --dry-run, save some images of each class"
    )
    parser.add_argument("--address", help="join this Ray cluster in place of starting one")
    parser.add_argument("--nodes", type=int, help="with --address, first wait until this many nodes have joined")
    parser.add_argument("--retry-diverged", action="store_true", help="try runs again whose loss was not finite")
    add_revision_options(parser)
    arguments = parser.parse_args(argv)
    check_revision_options(parser, arguments)
    if arguments.nodes is not None and (not arguments.address or arguments.nodes < 1):
        parser.error("--nodes is a number from 1 up, and goes with --address")
    if arguments.json and (arguments.estimate or not arguments.dry_run):
        parser.error("--json goes with --dry-run alone")
    if arguments.contact_sheet and (arguments.json or not (arguments.dry_run or arguments.estimate)):
        parser.error("--contact-sheet goes with --dry-run, and not with --json")
    if arguments.contact_sheet and arguments.contact_sheet.suffix.lower() != ".png":
        parser.error("--contact-sheet names a file that ends in .png")
    revises = arguments.adopt or arguments.adopt_only or arguments.unadopt or arguments.rerun
    if revises and (arguments.dry_run or arguments.estimate):
        parser.error(
            "--adopt, --unadopt and --rerun change the store, so they do not go with a dry run. "
            "A plain --dry-run lists what --adopt would keep"
        )
    return exit_code(lambda: _sweep(arguments))


def _sweep(arguments: argparse.Namespace) -> int:
    with large_imports():
        from mers_ray.driver.sweep_command import plan_and_run
    return plan_and_run(arguments)


if __name__ == "__main__":
    sys.exit(main())
