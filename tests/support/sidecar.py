"""Starts the real `spantriage` command, on free ports and its own storage directory."""

import copy
import fcntl
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

COMMAND = str(Path(sys.executable).with_name("spantriage"))
PROCESSORS = ["error_classifier", "retry_collapser", "recovered_marker", "cost_estimator", "detectors"]
TIMEOUT_SECONDS = 60

_PORT_RANGE = range(20_000, 32_000)
"""Below the ephemeral ports, which the kernel assigns to client sockets."""
_reserved_ports = set()


def run_spantriage(*arguments, stdin=None, **options):
    """Run a command to completion."""
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS * 3, **options)


@cache
def _open_port_lock_file():
    # Never closed: closing the descriptor would release every lock of this process.
    return os.open(Path(tempfile.gettempdir(), f"spantriage-test-ports-{os.getuid()}"), os.O_RDWR | os.O_CREAT, 0o600)


def find_free_port():
    """Reserve a port until this process exits, so that it stays free while its server restarts.

    A lock on byte `port` of a shared file excludes other test processes. `_PORT_RANGE` excludes client sockets.
    """
    for port in random.SystemRandom().sample(_PORT_RANGE, len(_PORT_RANGE)):
        if port not in _reserved_ports:
            with suppress(OSError):
                fcntl.lockf(_open_port_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                _reserved_ports.add(port)
                socket.create_server(("127.0.0.1", port)).close()
                return port
    raise RuntimeError(f"no free port in {_PORT_RANGE}")


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within timeout={timeout}s"
        time.sleep(0.02)
    return result


def build_grpc_exporter_config(backend, **options):
    return {"endpoint": backend.endpoint, "tls": {"insecure": True}, **options}


def merge_config(base, changes):
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = merge_config(base[key], value) if is_nested else copy.deepcopy(value)
    return base


class Sidecar:
    """`exporters` maps ids to options, all in the traces pipeline. Other sections are merged into the config.

    It can be started again after `stop` or `kill`, on the same ports and storage.
    """

    def __init__(
        self, directory, exporters=None, *, command="run", arguments=(), env=None, executable=COMMAND, **sections
    ):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.storage = self.directory / "storage"
        self.grpc_endpoint, self.http_endpoint, self.telemetry_endpoint = (
            f"127.0.0.1:{find_free_port()}" for _ in range(3)
        )
        self.http_url = f"http://{self.http_endpoint}"
        exporters = {"debug": None} if exporters is None else exporters
        protocols = {"grpc": {"endpoint": self.grpc_endpoint}, "http": {"endpoint": self.http_endpoint}}
        defaults = {
            "receivers": {"otlp": {"protocols": protocols}},
            "processors": dict.fromkeys(PROCESSORS),
            "exporters": exporters,
            "service": {
                "runs": {"grace": "200ms"},
                "storage": {"directory": str(self.storage)},
                "telemetry": {"endpoint": self.telemetry_endpoint},
                "pipelines": {"traces": {"receivers": ["otlp"], "processors": PROCESSORS, "exporters": [*exporters]}},
            },
        }
        self.config = merge_config(copy.deepcopy(defaults), sections)
        self.process = None
        self._command = [executable, command, "--config", str(self.directory / "config.yaml"), *arguments]
        self._env = os.environ | (env or {})

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            self.kill()

    def launch(self):
        (self.directory / "config.yaml").write_text(yaml.safe_dump(self.config))
        with open(self.directory / "stdout", "ab") as output, open(self.directory / "stderr", "ab") as log:
            self.process = subprocess.Popen(self._command, stdout=output, stderr=log, env=self._env)
        return self

    def start(self):
        ready_count = self.log.count("is ready") if self.process else 0
        self.launch()
        wait_until(lambda: self.process.poll() is not None or self.log.count("is ready") > ready_count)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(TIMEOUT_SECONDS)

    def reload(self, config_text=None):
        """Write `config_text` or `config`, send SIGHUP, and return whether the reload succeeded."""
        metric = "spantriage_config_reloads_total"
        reload_count, success_count = self.get_metric(metric), self.get_metric(metric, result="success")
        (self.directory / "config.yaml").write_text(config_text or yaml.safe_dump(self.config))
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.get_metric(metric) > reload_count)
        return self.get_metric(metric, result="success") > success_count

    def kill(self):
        self.process.kill()
        self.process.wait(TIMEOUT_SECONDS)

    @property
    def log(self):
        return (self.directory / "stderr").read_text()

    @property
    def output(self):
        return (self.directory / "stdout").read_text()

    @property
    def console_url(self):
        return re.findall(r"console is at (\S+)/ui/", self.log)[-1]

    def post(self, payload, signal="traces", headers=None):
        """Send a protobuf request over HTTP, and return the status."""
        headers = {"Content-Type": "application/x-protobuf", **(headers or {})}
        return _send_request(urllib.request.Request(f"{self.http_url}/v1/{signal}", payload, headers))[0]

    def get(self, path):
        """The status and text from the telemetry endpoint."""
        return _send_request(f"http://{self.telemetry_endpoint}{path}")

    def get_metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = [*family.samples for family in text_string_to_metric_families(self.get("/metrics")[1])]
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )


def fetch_json(url):
    """Raise `OSError` unless the response status is 200."""
    status, text = _send_request(url)
    if status != 200:
        raise OSError(f"{url} returned status {status}: {text}")
    return json.loads(text)


def is_serving(url):
    with suppress(OSError):
        return _send_request(url)[0] == 200
    return False


def _send_request(request):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=TIMEOUT_SECONDS
        ) as response:
            return response.status, response.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode(errors="replace")
