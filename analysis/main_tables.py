"""The paper's main tables, with our gap to its numbers: python analysis/main_tables.py runs/cifar100"""

import sys

from mers_ray.report import against_paper, load, paper_table, split_gain

results = load(sys.argv[1])
for table in results.runs.table[~results.runs.is_bound].unique():
    for metric in "faa", "aaa":
        print(f"\n{metric.upper()}, {table}\n{paper_table(results, metric, table).to_string()}")

gain = split_gain(results)
if len(gain):
    print("\nMERS's gain over random, in FAA points")
    print(gain.pivot(index=["table", "arm", "buffer_size"], columns="part", values="difference").round(2).to_string())

gaps = against_paper(results)
if len(gaps):
    print("\nOurs minus the paper's")
    print(gaps.pivot(index=["metric", "table", "buffer_size"], columns="arm", values="gap").round(2).to_string())
