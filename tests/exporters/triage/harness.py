"""The store behind its real HTTP server, and a client for any triage API."""

import asyncio
import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from aiohttp import web
from sqlalchemy import select

from collector.options import Secret
from exporters.triage.api.app import create_app
from exporters.triage.options import TriageOptions, User
from exporters.triage.store import blocks, schema
from exporters.triage.store.ingest import Ingester
from tests.exporters.triage.traces import Trace

ROLES = ("viewer", "operator", "admin")
USERS = [{"name": role, "role": role, "token": f"{role}-token"} for role in ROLES]
"""The `users` option. Each user's name is its role."""


class ApiResponse(NamedTuple):
    status: int
    body: Any
    headers: Any

    @property
    def status_and_code(self):
        return self.status, self.body["error"]


class Api:
    def __init__(self, url, token="admin-token"):
        self.url = url
        self.token = token

    def with_role(self, role):
        return Api(self.url, role and f"{role}-token")

    def send_request(self, method, path, body=None, *, headers=(), **query):
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | dict(headers)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, f"{path}?{urlencode(query, True)}" if query else path, content, headers)
            response = connection.getresponse()
            data = response.read()
        is_json = response.headers.get_content_type() == "application/json"
        return ApiResponse(response.status, json.loads(data) if is_json and data else data, response.headers)

    def get(self, path, **query):
        return _require_success(self.send_request("GET", path, **query))

    def post(self, path, **body):
        return _require_success(self.send_request("POST", path, body))

    def patch(self, path, **body):
        return _require_success(self.send_request("PATCH", path, body))

    def put(self, path, **body):
        return _require_success(self.send_request("PUT", path, body))

    def delete(self, path):
        return _require_success(self.send_request("DELETE", path))

    def list_items(self, path, **query):
        """Return the items of all pages."""
        page = self.get(path, **query)
        items = page["items"]
        while page["next"]:
            page = self.get(path, **query, cursor=page["next"])
            items += page["items"]
        return items


class TriageServer(Api):
    def __init__(self, url, database):
        super().__init__(url)
        self.database = database

    def store_batches(self, *parts, **options):
        """Ingest each `Trace` in `parts` as its own batch, then all other parts, which are events, as one batch."""
        for part in parts:
            if isinstance(part, Trace):
                self.ingest_batch(part.encode_payload(), part.build_events(), **options)
        self.ingest_batch(b"", [part for part in parts if not isinstance(part, Trace)], **options)

    def store_traces(self, traces, **options):
        """Ingest all of `traces` as one batch."""
        payload = b"".join(trace.encode_payload() for trace in traces)
        self.ingest_batch(payload, [*trace.build_events() for trace in traces], **options)

    def ingest_batch(self, payload, events=(), signal="traces", *, task_names=(), **options):
        """`options` are fields of `TriageOptions`."""
        Ingester(self.database, TriageOptions(**options), task_names).ingest_batch(payload, events, signal)


@contextmanager
def serve_triage(database):
    users = tuple(User(**user | {"token": Secret(user["token"])}) for user in USERS)
    with closing(database), closing(asyncio.new_event_loop()) as loop:
        runner = web.AppRunner(create_app(database, users), shutdown_timeout=1)
        thread = threading.Thread(target=loop.run_forever)
        thread.start()

        def run_on_loop(coroutine):
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        try:
            run_on_loop(runner.setup())
            run_on_loop(web.TCPSite(runner, "127.0.0.1", 0).start())
            yield TriageServer(f"http://127.0.0.1:{runner.addresses[0][1]}", database)
        finally:
            run_on_loop(runner.cleanup())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def dump_store(server):
    """Return the text of every row and of every decompressed block."""
    with server.database.begin_read() as connection:
        rows = [*map(tuple, connection.execute(select(table))) for table in schema.metadata.tables.values()]
        block_ids = connection.scalars(select(schema.span_blocks.c.id)).all()
        return repr([rows, *(list(blocks.read_block(connection, block_id)) for block_id in block_ids)])


def _require_success(response):
    assert response.status == 200, response.body
    return response.body
