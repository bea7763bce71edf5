"""Finds the API URL and the token of a running sidecar, for the commands that are its clients."""

import argparse
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from collector.config import load_config
from collector.errors import UserError
from collector.options import ConfigError, Secret
from exporters.triage.access import TOKEN_FILE, build_local_url, load_admin
from exporters.triage.options import ROLE_RANK, TriageOptions, User

TOKEN_VARIABLE = "SPANTRIAGE_TOKEN"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def create_parser(command: str, description: str) -> argparse.ArgumentParser:
    """Return a parser with the arguments of `resolve_api`."""
    parser = argparse.ArgumentParser(
        prog=f"spantriage {command}",
        description=description,
        epilog=f"Token precedence: ${TOKEN_VARIABLE}, the configured user with the lowest role, the generated token.",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="the sidecar's config, for its address and token")
    parser.add_argument("--endpoint", metavar="URL", help="the triage API (default: http://localhost:4319)")
    return parser


def resolve_api(config_path: Path | None, endpoint: str | None) -> tuple[str, Callable[[], str]]:
    config = load_config(config_path)
    options = next(
        (exporter.options for exporter in config.exporters.values() if isinstance(exporter.options, TriageOptions)),
        None,
    )
    if options is None:
        raise UserError("service.pipelines lists no triage exporter; this command requires one")
    if not (endpoint or options.endpoint.port):
        raise UserError("the triage exporter's endpoint has port 0; pass the assigned address with --endpoint")
    url = _parse_endpoint(endpoint) if endpoint else build_local_url(options.endpoint)
    if token := os.environ.get(TOKEN_VARIABLE):
        try:
            user = User(name="client", role="viewer", token=Secret(token))
        except ConfigError:
            raise UserError(f"{TOKEN_VARIABLE} must be printable ASCII with no space") from None
        return url, lambda: user.bearer
    if options.users:
        return url, lambda: min(options.users, key=lambda user: ROLE_RANK[user.role]).bearer
    if endpoint and urlsplit(url).hostname not in LOOPBACK_HOSTS:
        raise UserError(f"set {TOKEN_VARIABLE}: the local admin token is not sent to the remote --endpoint {url}")
    return url, lambda: _read_generated_token(config.service.storage.directory)


def _read_generated_token(storage_directory: Path) -> str:
    if admin := load_admin(storage_directory):
        return admin.bearer
    raise UserError(
        f"there is no token in {storage_directory / TOKEN_FILE}. Start `spantriage run`, "
        f"pass that sidecar's --config to this command, or set {TOKEN_VARIABLE}."
    )


def _parse_endpoint(endpoint: str) -> str:
    """Return the API's base URL. The console's URL, as copied from a browser, is also accepted."""
    with suppress(ValueError):
        parts = urlsplit(endpoint)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/ui')}"
    raise UserError("--endpoint must be a URL such as http://localhost:4319, with no user or password")
