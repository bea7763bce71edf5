"""The requirement on a bearer token that a listener accepts."""

from collector.options import ConfigError
from collector.support.endpoint import Endpoint

MIN_TOKEN_LENGTH = 16


def check_token_length(token: str, endpoint: Endpoint, key: tuple[str | int, ...]) -> None:
    """Raise `ConfigError` for `key` if `token` is short enough to guess and other hosts can reach `endpoint`."""
    if (length := len(token.strip())) < MIN_TOKEN_LENGTH and not endpoint.is_loopback:
        raise ConfigError(
            key,
            f"must have at least {MIN_TOKEN_LENGTH} characters, because {endpoint} is not a loopback address; "
            f"got {length}. Generate one with: openssl rand -hex 24",
        )
