"""Write the manifest of ImageNet2K or CGLM, from your own copy of the images. No image is copied."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Sequence

from mers_ray.cli.command import FINISHED, exit_code, make_folder, path_argument, program_name
from mers_ray.common.errors import InputError
from mers_ray.datasets.listing import Skipped
from mers_ray.datasets.timestamps import DATE_ORDERS
from mers_ray.results.rows import write_csv


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=program_name("mers_ray.manifests"), description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    first, second = commands.add_parser("imagenet2k"), commands.add_parser("cglm")
    for command, option, meaning in [
        (first, "--imagenet1k", "the folder with train/ and val/, or Kaggle's with ILSVRC/"),
        (first, "--imagenet21k", "the folder with a folder for each WordNet id"),
        (first, "--imagenetv2", "the folder with the folders 0 to 999"),
        (second, "--landmarks", "the folder with train_clean.csv and train/"),
        (second, "--timestamps", "a CSV file with the columns id and timestamp"),
        (first, "--out", "the manifest to write"),
        (second, "--out", "the manifest to write"),
    ]:
        command.add_argument(option, type=path_argument, required=True, help=meaning)
    first.add_argument("--classes", type=int, default=1000, help="new classes (default: 1000)")
    first.add_argument("--fewest-images", type=int, default=1200, help="that a new class must have (default: 1200)")
    second.add_argument("--date-order", choices=DATE_ORDERS, help="for dates such as 01/02/2024")
    arguments = parser.parse_args(argv)
    return exit_code(lambda: _build(arguments))


def _build(arguments: argparse.Namespace) -> int:
    from mers_ray.datasets.cglm import cglm
    from mers_ray.datasets.imagenet2k import imagenet2k

    if arguments.out.exists():
        raise InputError(f"--out: {arguments.out} exists. Remove it, or choose another name.")
    make_folder(arguments.out.parent)
    columns, folder = ["path", "label", "split"], arguments.out.parent.resolve()
    skipped = Skipped()
    found: Sequence[tuple]
    if arguments.name == "cglm":
        columns.append("timestamp")
        found = list(cglm(arguments.landmarks.resolve(), arguments.timestamps, arguments.date_order))
    else:
        old, new, v2 = (path.resolve() for path in (arguments.imagenet1k, arguments.imagenet21k, arguments.imagenetv2))
        found = list(imagenet2k(old, new, v2, arguments.classes, arguments.fewest_images, skipped))
    # With ./ in front, no path can pass for a formula.
    rows = (dict(zip(columns, (f"./{os.path.relpath(path, folder)}", *rest), strict=True)) for path, *rest in found)
    write_csv(arguments.out, columns, rows)
    splits = ", ".join(f"{count:,} {split}" for split, count in Counter(row[2] for row in found).items())
    print(f"{arguments.out} has {len({row[1] for row in found}):,} classes. Images: {splits}.")
    for sentence in skipped.sentences():
        print(sentence)
    return FINISHED


if __name__ == "__main__":
    sys.exit(main())
