"""Authentication and authorization.

A token is read only from the Authorization header. There is no cookie and no CORS permission, so another site cannot
read or write through a user's browser.
"""

from hashlib import sha256

from aiohttp import web

from exporters.triage.options import ROLE_RANK, Role, User
from exporters.triage.store.exceptions import ApiError


class UnauthorizedError(ApiError):
    status = 401


class ForbiddenError(ApiError):
    status = 403


class Authorizer:
    def __init__(self, users: tuple[User, ...]) -> None:
        # Keyed by digest, so that lookup time does not reveal a matching token prefix.
        self._users_by_digest = {_hash_token(user.bearer): user for user in users}

    def authorize_request(self, request: web.Request, required_role: Role) -> User:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        user = self._users_by_digest.get(_hash_token(token.strip())) if scheme.lower() == "bearer" else None
        if user is None:
            raise UnauthorizedError("unauthorized", "Send a valid token as `Authorization: Bearer TOKEN`.")
        if ROLE_RANK[user.role] < ROLE_RANK[required_role]:
            raise ForbiddenError(
                "forbidden", f"This operation requires the role {required_role}; {user.name} has the role {user.role}."
            )
        return user


def _hash_token(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
