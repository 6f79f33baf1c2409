"""Each δ, σ or α rule against the paper's: python analysis/ablations.py runs/ablation_sigma"""

import sys

from mers_ray.report import compare, load

PAPER = {"delta": "knn", "delta_k": "auto", "delta_scale": 1, "sigma": "episode", "sigma_scale": 1, "alpha": "density"}

results = load(sys.argv[1])
runs = results.runs[results.runs.selector.isin(["probcover", "maxherding"])]
for key in results.varying:
    if key.startswith("selector.") and key.split(".")[1] in PAPER:
        runs = runs[runs[key].isin(["", PAPER[key.split(".")[1]]])]

for baseline in runs.arm.unique():
    differences = compare(results, "faa", baseline)
    same_arm = differences[differences.arm.str.startswith(baseline.partition(" ")[0] + " ")]
    if len(same_arm):
        print(f"\nFAA points against {baseline}")
        print(same_arm.drop(columns=["baseline", "p"]).round(3).to_string(index=False))
