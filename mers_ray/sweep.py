"""Run every combination in a sweep file. The same command again resumes, and skips what is finished."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from mers_ray.cli.command import FINISHED, exit_code, sweep_file_parser
from mers_ray.cli.terminal import chatter_to
from mers_ray.common.hardware import this_machine
from mers_ray.config.planner import make_plan
from mers_ray.config.sweep_file import read_sweep
from mers_ray.driver.dry_run import dry_run
from mers_ray.driver.ray.start import joined_ray
from mers_ray.driver.revision import Revision, add_revision_options, read_revision
from mers_ray.driver.session import Options, run_sweep


def main(argv: Sequence[str] | None = None) -> int:
    parser = sweep_file_parser("mers_ray.sweep", __doc__)
    parser.add_argument("--dry-run", action="store_true", help="check the file and count its runs; needs no data")
    parser.add_argument("--json", action="store_true", help="with --dry-run, print the counts as JSON")
    parser.add_argument(
        "--estimate", action="store_true", help="a dry run that times a few steps, to tell hours and disk"
    )
    parser.add_argument("--address", help="join this Ray cluster in place of starting one")
    parser.add_argument("--retry-diverged", action="store_true", help="try runs again whose loss was not finite")
    add_revision_options(parser)
    arguments = parser.parse_args(argv)
    revision = read_revision(parser, arguments)
    if arguments.json and (arguments.estimate or not arguments.dry_run):
        parser.error("--json goes with --dry-run alone")
    if revision and (arguments.dry_run or arguments.estimate):
        parser.error(
            "--adopt, --unadopt and --rerun change the store, so they do not go with a dry run. "
            "A plain --dry-run lists what --adopt would keep"
        )
    return exit_code(lambda: _plan_and_run(arguments, revision))


def _plan_and_run(arguments: argparse.Namespace, revision: Revision) -> int:
    sweep = read_sweep(arguments.file, arguments.set)
    with ExitStack() as stack:
        machines = [this_machine()]
        if arguments.address:
            with chatter_to(None):
                stack.enter_context(joined_ray(arguments.address))
                from mers_ray.driver.ray.nodes import cluster_hardware

                machines = cluster_hardware()
        plan = make_plan(sweep, machines)
        if arguments.dry_run or arguments.estimate:
            dry_run(plan, machines, arguments.out, arguments.json, arguments.estimate)
            return FINISHED
        options = Options(arguments.out, bool(arguments.address), revision, arguments.retry_diverged)
        return run_sweep(plan, machines, options)


if __name__ == "__main__":
    sys.exit(main())
