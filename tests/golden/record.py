"""Record the golden runs that are new, or whose version has been raised, and no others.

python -m tests.golden.record
"""

import json
import tempfile
from pathlib import Path

from tests.golden.cases import CASES
from tests.golden.compare import RECORDED, read_recorded, versions_of
from tests.golden.observe import observe


def main():
    recorded = read_recorded()
    for name, case in CASES.items():
        versions = versions_of(case)
        if name not in recorded or recorded[name]["versions"] != versions:
            with tempfile.TemporaryDirectory() as folder:
                recorded[name] = {"versions": versions, "observed": _rounded(observe(case, Path(folder)))}
            print(f"Recorded {name}")
    lines = [f"{json.dumps(name)}: {json.dumps(recorded[name], separators=(',', ':'))}" for name in CASES]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _rounded(observed):
    return json.loads(json.dumps(observed), parse_float=lambda text: float(f"{float(text):.7g}"))


if __name__ == "__main__":
    main()
