"""A temporary PostgreSQL server on a loopback port, for tests and benchmarks."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.support.sidecar import find_free_port, wait_until

POSTGRES_MISSING_REASON = "PostgreSQL's server is not installed (on Debian: apt-get install postgresql)"
FAST_SETTINGS = {"fsync": "off", "shared_buffers": "32MB"}


def find_postgres_directory():
    """Return the directory of `initdb` and `postgres`, or None. Debian does not put it on the PATH."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian_paths[-1] if debian_paths else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    def __init__(self, settings=FAST_SETTINGS, directory=None):
        """With `directory`, the cluster is kept at exit and reused by the next instance."""
        self._is_temporary = directory is None
        self._directory = directory
        self._settings = settings
        self._bin_directory = find_postgres_directory()
        self._schema_counter = count()
        self._process = None

    def __enter__(self):
        if self._is_temporary:
            self._directory = Path(tempfile.mkdtemp(prefix="spantriage-postgres-"))
        # PostgreSQL refuses to run as root.
        self._subprocess_options = {"cwd": self._directory} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        if not (self._directory / "data").exists():
            self._create_cluster()
        self.password = (self._directory / "password").read_text()
        self.port = find_free_port()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        if self._is_temporary:
            shutil.rmtree(self._directory)

    def _create_cluster(self):
        self._directory.mkdir(parents=True, exist_ok=True)
        if "user" in self._subprocess_options:
            shutil.chown(self._directory, "nobody")
        (self._directory / "password").write_text(secrets.token_hex(8))
        (self._directory / "password").chmod(0o644)
        options = ["--username=triage", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        command = [self._bin_directory / "initdb", "--no-sync", *options, "data"]
        subprocess.run(command, check=True, capture_output=True, **self._subprocess_options)

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | self._settings
        command = [
            self._bin_directory / "postgres",
            "-D",
            "data",
            *(f"--{key}={value}" for key, value in settings.items()),
        ]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._subprocess_options)
        wait_until(lambda: self._process.poll() is not None or self._accepts_connections())
        assert self._process.poll() is None, (self._directory / "log").read_text()

    def _accepts_connections(self):
        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    def stop(self):
        """Do a fast shutdown, which closes every connection."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def url(self):
        return f"postgresql://triage:{self.password}@127.0.0.1:{self.port}/postgres"

    def create_database(self):
        """Return the URL of an empty database. It is a schema, because a real database is hundreds of files."""
        name = f"triage_{next(self._schema_counter)}"
        self.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def execute(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None
