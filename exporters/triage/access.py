"""The generated admin token, and the URL at which a local client reaches the API."""

import secrets
from pathlib import Path

from collector.errors import UserError
from collector.options import ConfigError, Secret
from collector.support.endpoint import Endpoint
from collector.support.files import replace_file
from exporters.triage.options import User

TOKEN_FILE = "token"


def load_admin(storage_directory: Path) -> User | None:
    """Load the only user of a sidecar whose config has no `users`. Return None if the token file is absent."""
    path = storage_directory / TOKEN_FILE
    try:
        return User(name="admin", role="admin", token=Secret(path.read_text(encoding="utf-8-sig", errors="replace")))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except ConfigError:
        raise UserError(f"{path} does not contain a valid token; delete it to generate one at the next start") from None


def create_admin(storage_directory: Path) -> User:
    admin = User(name="admin", role="admin", token=Secret(secrets.token_urlsafe(32)))
    path = storage_directory / TOKEN_FILE
    try:
        replace_file(path, f"{admin.bearer}\n".encode())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    return admin


def build_local_url(endpoint: Endpoint) -> str:
    """Return the URL of `endpoint` for a client on the same host."""
    return f"http://{endpoint.resolve_wildcard()}"
