"""Where a sweep is tracked, and the settings under which MLflow contacts nothing else."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

if TYPE_CHECKING:
    from mlflow import MlflowClient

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


def open_client(out: Path) -> "MlflowClient":
    os.environ.update(QUIET)
    # The driver tries again by itself, and MLflow's own retries would hold it up for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    uri = tracking_uri(out)
    if is_server(uri) and (parts := urlsplit(uri)).username:
        # Out of the URI, which MLflow repeats in its messages.
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username or "")
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
        uri = without_credentials(uri)
    from mlflow import MlflowClient

    with FileLock(out / "mlflow.lock"):  # two processes that create the database at once corrupt it
        client = MlflowClient(uri)
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            _follow_move(out)
    return client


def artifact_location(out: Path, name: str) -> str:
    return (out.resolve() / "artifacts" / name).as_uri()


def _follow_move(out: Path) -> None:
    """MLflow keeps absolute paths to artifacts, and has no call that changes them when the folder moves."""
    with closing(sqlite3.connect(out / "mlflow.db", timeout=60)) as database, database:
        for number, name, stored in database.execute(
            "SELECT experiment_id, name, artifact_location FROM experiments"
        ).fetchall():
            if stored != (here := artifact_location(out, name)) and stored.endswith(
                f"/artifacts/{here.rpartition('/')[2]}"
            ):
                database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, number))
                database.execute(
                    "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                    (here, number),
                )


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
