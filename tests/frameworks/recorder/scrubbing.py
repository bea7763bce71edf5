"""Removes what identifies the recording machine from an OTLP/JSON request."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

SCRATCH_DIRECTORY = tempfile.TemporaryDirectory(prefix="recorder-")
"""The home and working directory of child processes."""

_MACHINE_KEYS = {"host.name", "host.id", "os.version", "os_release", "process.owner", "user.id", "installation.id"}


def _list_local_directories():
    directories = [SCRATCH_DIRECTORY.name, sys.prefix, sys.base_prefix, str(Path(__file__).parent)]
    directories += [path for path in os.environ["PATH"].split(os.pathsep) if "node_modules" in path]
    if node_path := shutil.which("node"):
        directories.append(str(Path(node_path).resolve().parent))
    return sorted({directory.partition("/node_modules")[0] for directory in directories}, key=len, reverse=True)


_LOCAL_DIRECTORIES = _list_local_directories()


def scrub_value(value):
    match value:
        case {"key": key} if key in _MACHINE_KEYS:
            return {"key": key, "value": {"stringValue": "scrubbed"}}
        case dict():
            return {key: scrub_value(item) for key, item in value.items()}
        case list():
            return [scrub_value(item) for item in value]
        case str():
            for directory in _LOCAL_DIRECTORIES:
                value = value.replace(directory, "/app")
            # Some programs name a state directory after the last component of their working directory.
            return value.replace(Path(SCRATCH_DIRECTORY.name).name, "app")
    return value
