"""Where a sweep is tracked, and the settings under which MLflow contacts nothing else."""

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
NAME_COLUMN, NAME_PIXELS = "attributes.`Run Name`", 380
# Each view's filter, and its metrics. It is sorted by the first.
VIEWS = {
    "sweep": ("tags.current = 'true'", ("faa", "aaa", "forgetting")),
    "means": ("tags.role = 'mean'", ("mean_faa", "stderr_faa", "seeds", "mean_aaa", "mean_forgetting")),
}


def tracking_uri(out: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(out.resolve() / 'mlflow.db'))}"


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(?i)\b(password|pwd|token)=[^&\s]*", r"\1=…", text)


def artifact_location(out: Path, name: str) -> str:
    return (out.resolve() / "artifacts" / name).as_uri()


def pages(server: str, experiment_id: str) -> dict[str, str]:
    """Return links to the UI, by what they show. Without `workflowType`, it opens a GenAI view that has no runs."""
    runs = f"{without_credentials(server).rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    return {
        "every run": f"{runs}&viewStateShareKey=sweep",
        "each arm's mean": f"{runs}&viewStateShareKey=means",
        "charts of the means": f"{runs}&viewStateShareKey=means&compareRunsMode=CHART",
    }


def view_tags() -> dict[str, str]:
    """Return the experiment's tags that define the views which `pages` links to.

    MLflow's default view shows no metric, and charts only ten runs.
    """
    tags = {}
    for key, (search, metrics) in VIEWS.items():
        columns = [f"metrics.`{metric}`" for metric in metrics]
        view = {
            "searchFilter": search,
            "orderByKey": columns[0],
            "selectedColumns": columns,
            "columnOrder": [NAME_COLUMN, *columns],
            "columnWidths": {NAME_COLUMN: NAME_PIXELS},
            "runsHiddenMode": "SHOW_ALL",
            "chartsSearchFilter": metrics[0] if key == "means" else "",
        }
        tags[f"mlflow.sharedViewState.{key}"] = json.dumps(view)
    return tags
