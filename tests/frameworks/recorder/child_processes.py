"""Runs programs in a scratch directory, with no inherited variable but PATH."""

import os
import subprocess
from pathlib import Path

from scrubbing import SCRATCH_DIRECTORY

RECORDER_DIRECTORY = Path(__file__).parent
HOME_DIRECTORY = Path(SCRATCH_DIRECTORY.name, "home")
WORKING_DIRECTORY = Path(SCRATCH_DIRECTORY.name, "shop")
TIMEOUT_SECONDS = 180

HOME_DIRECTORY.mkdir()
WORKING_DIRECTORY.mkdir()


def get_server_url():
    return os.environ["OPENAI_BASE_URL"]


def get_otlp_endpoint():
    return os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]


def build_process_options(variables):
    environment = {"PATH": os.environ["PATH"], "HOME": str(HOME_DIRECTORY), **variables}
    return {"cwd": WORKING_DIRECTORY, "env": environment, "stdin": subprocess.DEVNULL}


def run_program(command, variables):
    """Return the standard output."""
    options = build_process_options(variables)
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options)
    if result.returncode:
        raise RuntimeError(f"{command[0]} exited with {result.returncode}: {(result.stdout + result.stderr)[-1500:]}")
    return result.stdout


def write_home_file(relative_path, text):
    path = HOME_DIRECTORY / relative_path
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return str(path)
