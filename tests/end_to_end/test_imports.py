"""Large libraries stay out of the processes that do not use them."""

import re
from pathlib import Path

from collector.testing import agent, chat, request_of, spans_of
from processors.list_prices import load_price_table
from tests.support.sidecar import Sidecar, find_free_port, run_spantriage, wait_until

LOG_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}
OPTIONAL_MODULES = {
    "aiohttp.client",
    "alembic",
    "genai_prices",
    "httpx2",
    "mcp",
    "numpy",
    "psycopg",
    "pydantic",
    "rich",
}


def parse_imported_modules(log):
    return set(re.findall(r"(?m)^import time: .*\| +([\w.]+)$", log))


def run_sidecar(directory, exporters):
    """Return the modules that a sidecar and its child processes import to start, price a run and stop."""
    load_price_table()  # Otherwise the log could include the process that fills the cache.
    with Sidecar(directory, {"file": {"path": str(directory / "spans")}, **exporters}, env=LOG_IMPORTS) as sidecar:
        assert sidecar.post(request_of(spans_of(agent(chat("Hi", model="gpt-4o", tokens=1000))))) == 200
        wait_until(lambda: (directory / "spans").exists() and "cost_usd" in (directory / "spans").read_text())
        assert sidecar.stop() == 0
        return parse_imported_modules(sidecar.log)


def test_sidecar_without_the_store(tmp_path):
    modules = run_sidecar(tmp_path, {})

    assert {"aiohttp.web_request", "grpc"} <= modules
    assert modules & {*OPTIONAL_MODULES, "aiohttp.web_app", "http.server", "hyperscan", "sqlalchemy"} == set()


def test_sidecar_with_the_store(tmp_path):
    modules = run_sidecar(tmp_path, {"triage": {"endpoint": f"127.0.0.1:{find_free_port()}"}})

    assert {"hyperscan", "sqlalchemy"} <= modules
    assert modules & {*OPTIONAL_MODULES, "exporters.triage.api.app", "sqlalchemy.dialects.postgresql"} == set()


def test_validate():
    result = run_spantriage("validate", "--config", Path(__file__).parents[2] / "config.example.yaml", env=LOG_IMPORTS)

    modules = parse_imported_modules(result.stderr)
    assert result.returncode == 0, result.stderr
    assert "yaml" in modules
    assert (
        modules & {*OPTIONAL_MODULES, "aiohttp.web_request", "google.protobuf", "grpc", "hyperscan", "sqlalchemy"}
        == set()
    )
