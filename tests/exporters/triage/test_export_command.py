import asyncio
import json

from aiohttp import web
from aiohttp.test_utils import TestServer

from collector.cli import main
from collector.otlp.json_codec import encode_json_request
from collector.testing import agent, chat, request_of, spans_of

RETAINED_ID, DELETED_ID = f"{1:032x}", f"{2:032x}"


async def test_trace_deleted_after_it_was_listed_counts_as_expired(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SPANTRIAGE_TOKEN", "viewer-token")
    traces = json.loads(encode_json_request("traces", request_of(spans_of(agent(chat("Done.")), trace=1))))
    runs = [{"trace_id": trace_id, "run_id": "a", "label": "failed"} for trace_id in (DELETED_ID, RETAINED_ID)]
    bodies = {"/runs": {"items": runs, "next": None}, f"/runs/{RETAINED_ID}/otlp": {"traces": traces, "logs": None}}

    async def handle_request(request):
        if body := bodies.get(request.path):
            return web.json_response(body)
        return web.json_response({"error": "not_found", "message": "no such trace"}, status=404)

    app = web.Application()
    app.router.add_get("/{path:.*}", handle_request)
    async with TestServer(app, host="127.0.0.1") as server:
        arguments = ["export", "--endpoint", str(server.make_url("")), "--output", str(tmp_path)]
        assert await asyncio.to_thread(main, arguments) == 0

    assert "1 runs and 1 labels (1 more runs have no retained spans)" in capsys.readouterr().err
    assert json.loads((tmp_path / "labels.jsonl").read_text()) == {"trace_id": RETAINED_ID, "label": "failed"}
