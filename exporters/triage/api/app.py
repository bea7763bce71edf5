"""The web application: routing, security headers and error responses."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from aiohttp import web
from msgspec import json

from exporters.triage.api import console
from exporters.triage.api.auth import Authorizer, UnauthorizedError
from exporters.triage.api.errors import ErrorBody
from exporters.triage.api.inputs import read_inputs
from exporters.triage.api.openapi import build_openapi_document
from exporters.triage.api.operations import OPERATIONS, Operation
from exporters.triage.options import User
from exporters.triage.store.database import Database
from exporters.triage.store.exceptions import ApiError, DatabaseUnavailableError

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
MAX_BODY_BYTES = 64 * 1024
WORKER_COUNT = 4
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _ApiHandlers:
    def __init__(self, database: Database, users: tuple[User, ...]) -> None:
        self._database = database
        self._users = users
        self._authorizer = Authorizer(users)
        self._executor = ThreadPoolExecutor(WORKER_COUNT, "api")

    async def handle_operation(self, operation: Operation, request: web.Request) -> web.Response:
        user = self._authorizer.authorize_request(request, operation.role)
        arguments = await read_inputs(request, operation)
        injected = {"actor": user.name, "user": user, "users": self._users}
        arguments |= {name: value for name, value in injected.items() if name in operation.types}
        if "connection" not in operation.types:
            return _build_json_response(json.encode(operation.function(**arguments)))
        return _build_json_response(
            await asyncio.get_running_loop().run_in_executor(
                self._executor, self._run_in_transaction, operation, arguments
            )
        )

    async def handle_openapi(self, request: web.Request) -> web.Response:
        self._authorizer.authorize_request(request, "viewer")
        return _build_json_response(_encode_openapi_document())

    def _run_in_transaction(self, operation: Operation, arguments: dict[str, Any]) -> bytes:
        with self._database.begin_read() if operation.method == "GET" else self._database.begin_write() as connection:
            return json.encode(operation.function(connection, **arguments))


def create_app(database: Database, users: tuple[User, ...]) -> web.Application:
    api = _ApiHandlers(database, users)
    app = web.Application(middlewares=[_convert_errors], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(_add_headers)
    for operation in OPERATIONS:
        # aiohttp's default pattern rejects braces, which a conversation id can contain.
        path = operation.path.replace("{conversation_id}", r"{conversation_id:[^/]+}")
        app.router.add_route(operation.method, path, partial(api.handle_operation, operation))
    app.router.add_get("/openapi.json", api.handle_openapi)
    app.add_routes(console.build_routes())
    return app


@web.middleware
async def _convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, UnauthorizedError) else {}
        return _build_error_response(error.status, error.code, str(error), headers)
    except DatabaseUnavailableError as error:
        return _build_error_response(
            503, "database_unavailable", f"The database is unavailable: {error}", {"Retry-After": "5"}
        )
    except web.HTTPClientError as error:
        headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        return _build_error_response(error.status, error.reason.lower().replace(" ", "_"), f"{error.reason}.", headers)
    except web.HTTPException, ConnectionError:
        raise
    except Exception:
        log.exception("the triage API failed on %s", request.match_info.route.resource)
        return _build_error_response(
            500, "internal_error", "The request failed. See the sidecar's log for the cause.", {}
        )


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def _build_error_response(status: int, code: str, message: str, headers: dict[str, str]) -> web.Response:
    return _build_json_response(json.encode(ErrorBody(code, message)), status=status, headers=headers)


def _build_json_response(body: bytes, **response_options: Any) -> web.Response:
    return web.Response(body=body, content_type="application/json", **response_options)


@cache
def _encode_openapi_document() -> bytes:
    return json.encode(build_openapi_document())
