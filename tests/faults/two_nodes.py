"""A Ray cluster on this machine. It prints its address, and swaps its worker node for each line that it reads."""

import sys
import tempfile
from pathlib import Path

from mers_ray.driver.ray.start import private_start

NODE = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1"}

with tempfile.TemporaryDirectory() as home, private_start(Path(home)):
    from ray.cluster_utils import Cluster

    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False, "_system_config": quick})
    try:
        worker = cluster.add_node(**NODE)
        print(cluster.address, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(worker, allow_graceful=False)
            worker = cluster.add_node(**NODE)
            print("swapped", flush=True)
    finally:
        cluster.shutdown()
