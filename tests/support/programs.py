"""Installs and runs third-party programs, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.project import ROOT
from tests.support.sidecar import find_free_port, wait_until

INSTALL_TIMEOUT_SECONDS = 900
"""Covers a download or a first start."""

ROTEL_VERSION = "0.0.1a15"
_PEER_ENVIRONMENTS = {
    # Name: the Python version request, and the requirements.
    "rotel": (">=3.10,<3.14", [f"rotel=={ROTEL_VERSION}"]),  # Rotel has no wheels for later versions.
    "phoenix": (sys.executable, ["arize-phoenix==23.6.0"]),
    "validators": (sys.executable, ["kubernetes-validate==1.37.0", "check-jsonschema==0.40.0"]),
}


def run_command(*command, **options):
    """Return the standard output of a command that must succeed."""
    arguments = [*map(str, command)]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=INSTALL_TIMEOUT_SECONDS, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_uv(*arguments, **options):
    return run_command(sys.executable, "-m", "uv", *arguments, **options)


def create_environment(directory, *requirements, python=sys.executable):
    """Create or update a virtual environment. uv finds or downloads an interpreter that satisfies `python`."""
    run_uv("venv", "--allow-existing", "--no-project", "--python", python, directory)
    run_uv("pip", "install", "--python", directory, *requirements)
    return directory


def find_peer_executable(peer, executable_name):
    """Return an executable from the peer's own environment, which is created on first use and then reused."""
    python, requirements = _PEER_ENVIRONMENTS[peer]
    directory = create_environment(ROOT / ".venv-peers" / peer, *requirements, python=python)
    # Rotel's binary is package data, not a script.
    return next(
        path
        for path in (directory / "bin" / executable_name, *directory.glob(f"lib/*/*/*/{executable_name}"))
        if path.is_file()
    )


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(command, directory, is_ready, env=None):
    """Run `command` in `directory`, with its output in `directory/log`. `is_ready` receives that output."""
    log_path = directory / "log"
    with log_path.open("wb") as output:
        environment = os.environ | (env or {})
        process = subprocess.Popen([*map(str, command)], cwd=directory, env=environment, stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or is_ready(log_path.read_text()), INSTALL_TIMEOUT_SECONDS)
        assert process.poll() is None, log_path.read_text()
        yield process
    finally:
        process.terminate()
        process.wait(INSTALL_TIMEOUT_SECONDS)


@contextmanager
def run_phoenix(directory):
    """Arize Phoenix on loopback, with its data in `directory/data` and its own telemetry off."""
    executable = find_peer_executable("phoenix", "phoenix")
    http_port, grpc_port = find_free_port(), find_free_port()
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(http_port),
        "PHOENIX_GRPC_PORT": str(grpc_port),
        "PHOENIX_WORKING_DIR": str(directory / "data"),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    with run_server([executable, "serve"], directory, lambda _: is_listening(http_port), settings) as process:
        yield SimpleNamespace(pid=process.pid, http_port=http_port, grpc_port=grpc_port)
