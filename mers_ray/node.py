"""Make this machine a node of a Ray cluster, with its job's CPUs and memory, until the command is ended.

Set RAY_AUTH_TOKEN to the same secret on every node and for the sweep. Any other options go to `ray start`.
"""

import argparse
import sys
from collections.abc import Sequence

from mers_ray.cli.command import FAILED, FINISHED, exit_code, program_name
from mers_ray.driver.ray.node import serve_node


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=program_name("mers_ray.node"), description=__doc__, allow_abbrev=False)
    role = parser.add_mutually_exclusive_group(required=True)
    role.add_argument(
        "--head", metavar="HOST:PORT", help="start a cluster, with its head at this address of this machine"
    )
    role.add_argument(
        "--join",
        metavar="HOST:PORT",
        help="join the cluster whose head is at this address. It waits up to five minutes for the head to start",
    )
    arguments, ray_options = parser.parse_known_args(argv)

    def serve() -> int:
        is_head = arguments.head is not None
        return FAILED if serve_node(arguments.head if is_head else arguments.join, is_head, ray_options) else FINISHED

    return exit_code(serve, if_interrupted="The node has left the cluster.")


if __name__ == "__main__":
    sys.exit(main())
