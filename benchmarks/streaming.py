"""Peak memory of a budgeted run on a manifest whose images stay on disk. The cache needs 3 × side² bytes an image."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support import report, scratch, sweep_file

CLASSES, TESTED = 100, 2


def write_manifest(folder: Path, images: int, side: int) -> None:
    """A class's files are hard links to one picture."""
    rng = np.random.default_rng(0)
    with (folder / "manifest.csv").open("w") as manifest:
        manifest.write("path,label,split\n")
        for label in range(CLASSES):
            (home := folder / str(label)).mkdir()
            Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((side, side)).save(home / "0.jpg")
            for index in range(1, images // CLASSES + TESTED + 1):
                (home / f"{index}.jpg").hardlink_to(home / "0.jpg")
                manifest.write(f"{label}/{index}.jpg,{label},{'test' if index <= TESTED else 'train'}\n")


def measured_run(path: Path, seed: int) -> dict[str, int]:
    command = [sys.executable, "-m", "mers_ray.run", path, "--out", path.parent / "runs", "--set", f"seed={seed}"]
    environment, started = os.environ | {"MERS_RAY_CACHE": str(path.parent / "cache")}, time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return {"peak_mb": usage.ru_maxrss // 1024, "seconds": round(time.monotonic() - started)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--side", type=int, default=224)
    arguments = parser.parse_args()
    data = {"name": "manifest", "root": "manifest.csv", "image_size": arguments.side, "stream": "data", "episodes": 4}
    base = {"data": data, "model": {"width": 8}, "train": {"batch_size": 64}, "budget": {"iterations": 10}}
    with scratch() as folder:
        write_manifest(folder, arguments.images, arguments.side)
        path = sweep_file(folder, base)
        report(**vars(arguments), with_decoding=measured_run(path, 0), from_the_cache=measured_run(path, 1))


if __name__ == "__main__":
    main()
