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
VIEW_KEY = "sweep"


def tracking_uri(out: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(out.resolve() / 'mlflow.db'))}"


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(?i)\b(password|pwd|token)=[^&\s]*", r"\1=…", text)


def artifact_location(out: Path, name: str) -> str:
    return (out.resolve() / "artifacts" / name).as_uri()


def runs_page(server: str, experiment_id: str) -> str:
    """Without `workflowType`, the UI opens its GenAI view, which shows no runs."""
    view = f"workflowType=machine_learning&viewStateShareKey={VIEW_KEY}"
    return f"{without_credentials(server).rstrip('/')}/#/experiments/{experiment_id}/runs?{view}"


def view_tag() -> tuple[str, str]:
    """The experiment's tag for the view that `runs_page` opens. MLflow's own shows no metric or param."""
    columns = [f"metrics.`{metric}`" for metric in ("faa", "aaa", "forgetting")]
    columns += [f"params.`{param}`" for param in ("method", "arm", "buffer_size", "seed")]
    view = {
        "selectedColumns": columns,
        "orderByKey": "metrics.`faa`",
        "searchFilter": "tags.current = 'true'",
    }
    return f"mlflow.sharedViewState.{VIEW_KEY}", json.dumps(view)
