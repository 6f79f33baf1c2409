"""What each embedding gains over the model's own: python analysis/embeddings.py runs/embeddings"""

import sys

from mers_ray.report import compare, load

results = load(sys.argv[1])
for baseline in results.runs.arm[results.runs.embeddings == "model"].unique():
    differences = compare(results, "faa", baseline)
    same_selector = differences[differences.arm.str.startswith(baseline.partition("(")[0] + "(")]
    if len(same_selector):
        print(f"\nFAA points against {baseline}")
        print(same_selector.drop(columns=["baseline", "p"]).round(3).to_string(index=False))
