"""Console page latency at a million stored spans, and the forwarding latency of a healthy span under that load.

python -m benchmarks.triage_pages [--postgresql] [--spans 1000000] [--rounds 20] [--directory DIRECTORY]

With --directory, the first run fills a store there, and later runs only measure it. Fill it again after 12 hours, when
its oldest spans leave the default time range.
"""

import argparse
import os
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from urllib.parse import quote

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import harness
from benchmarks.triage_ingest import build_triage_exporters, wait_for_store
from benchmarks.workloads import Request, generate_requests, load_recorded_templates
from collector.testing import agent, chat, request_of, spans_of
from tests.exporters.triage.harness import Api
from tests.support.postgres import Postgres
from tests.support.sidecar import wait_until

STORED_SECONDS = 6.5 * 86_400
"""Within the default time range, so each page's totals cover the whole store."""
RECORDINGS_PER_REQUEST = 50
SPANS_PER_CONVERSATION = 30
PROBES_PER_SECOND = 50
RECORDED_TEAM = b"support"
TEAMS = b"support refunds returns payroll invoice booking hosting network storage compute lending leasing".split()
"""Each has the length of `RECORDED_TEAM`, so it can replace it in an encoded request."""
TEAM_WEIGHTS = [1 / rank for rank in range(1, len(TEAMS) + 1)]
ENVIRONMENT_WEIGHTS = {"production": 9, "staging": 1}


def generate_history(total_spans: int) -> Iterator[bytes]:
    """Copies of the recordings, most of which hold a failure, dated evenly up to now, with a release each day."""
    templates = [
        template._replace(requests=[merge_requests(template.requests)]) for template in load_recorded_templates()
    ]
    recordings, now, sent_count = generate_requests(templates), time.time(), 0
    rng = random.Random(1)
    while sent_count < total_spans:
        batch = []
        for payload, span_count in islice(recordings, RECORDINGS_PER_REQUEST):
            age_seconds = STORED_SECONDS * max(1 - sent_count / total_spans, 0)
            version = f"1.{(STORED_SECONDS - age_seconds) // 86_400:.0f}"
            conversation_id = f"ticket-{sent_count // SPANS_PER_CONVERSATION}"
            [team] = rng.choices(TEAMS, TEAM_WEIGHTS)
            [environment] = rng.choices(list(ENVIRONMENT_WEIGHTS), list(ENVIRONMENT_WEIGHTS.values()))
            identified = add_identifiers(payload.replace(RECORDED_TEAM, team), version, environment, conversation_id)
            batch.append(shift_timestamps(identified, now - age_seconds))
            sent_count += span_count
        yield b"".join(batch)


def merge_requests(requests: list[Request]) -> Request:
    return Request(b"".join(request.payload for request in requests), sum(request.span_count for request in requests))


def fill_store(
    program: harness.Program, backend: harness.Backend, send: Callable[[bytes], None], total_spans: int
) -> None:
    expected = set()
    for payload in generate_history(total_spans):
        expected.update(harness.list_span_keys(payload))
        send(payload)
    backend.wait_for_keys(expected)
    wait_for_store(program)
    api = Api(program.sidecar.console_url)
    finding_count = sum(api.get("/findings/summary")["by_detector"].values())
    print(f"{len(expected)} spans, {api.get('/errors')['total_errors']} errors, {finding_count} findings", flush=True)


def add_identifiers(payload: bytes, version: str, environment: str, conversation_id: str) -> bytes:
    request = ExportTraceServiceRequest.FromString(payload)
    for resource in request.resource_spans:
        resource.resource.attributes.add(key="service.version").value.string_value = version
        resource.resource.attributes.add(key="deployment.environment.name").value.string_value = environment
        for span in (*scope.spans for scope in resource.scope_spans):
            if not span.parent_span_id:
                span.attributes.add(key="gen_ai.conversation.id").value.string_value = conversation_id
    return request.SerializeToString()


def shift_timestamps(payload: bytes, start_time: float) -> bytes:
    request = ExportTraceServiceRequest.FromString(payload)
    spans = [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]
    offset_ns = int(start_time * 1e9) - min((span.start_time_unix_nano for span in spans), default=0)
    for span in spans:
        span.start_time_unix_nano += offset_ns
        span.end_time_unix_nano += offset_ns
    return request.SerializeToString()


def list_page_requests(api: Api) -> dict[str, list[str]]:
    """The requests of each page, as the console makes them."""
    group = api.get("/errors")["groups"][0]
    trace = f"/runs/{group['sample_trace_id']}"
    incident = max(api.list_items("/incidents"), key=lambda incident: incident["finding_count"])
    conversation_id = quote(api.get("/conversations")["items"][0]["id"], safe="")
    agent_name = quote(api.get("/agents")["items"][0]["agent"])
    spans = "/spans?attributes=false"
    return {
        "Failures": ["/failures?limit=25", "/facets"],
        "Runs": ["/runs", "/facets"],
        "Runs, nothing matches": ["/runs?verdict=ok&root_status=error&guess=true", "/facets"],
        "Runs, by detector": ["/runs?detector=runaway", "/facets"],
        "Search, trace id": [f"/runs?q={group['sample_trace_id'][:16]}", "/facets"],
        "Search, conversation id": [f"/runs?q={conversation_id}", "/facets"],
        "Search, a common word": ["/runs?q=the", "/facets"],
        "Search, nothing matches": ["/runs?q=the+tangerine", "/facets"],
        "Conversations": ["/conversations", "/facets"],
        "Conversations, failed": ["/conversations?status=failed", "/facets"],
        "Conversation": [f"/conversations/{conversation_id}"],
        "Agents": ["/agents", "/agents/timeline", "/releases", "/facets"],
        "Agents, 30 days": [f"{path}?range=30d" for path in ("/agents", "/agents/timeline", "/releases", "/facets")],
        "Agent": [f"/agents/timeline?agent={agent_name}", f"/releases?agent={agent_name}", "/facets"],
        "Spans": [spans],
        "Spans, failed tools": [f"{spans}&status=error&kind=tool"],
        "Spans, by attribute": [f"{spans}&attribute=triage.error.class%3Drate_limit"],
        "Spans, nothing matches": [f"{spans}&attribute=order%3Dnone"],
        "Spans, number, no match": [f"{spans}&attribute=order%3D1234"],
        "Trace": [f"{trace}?attributes=false&limit=20000", f"{trace}/spans/{group['sample_span_id']}"],
        "Errors": ["/errors", "/facets"],
        "Errors, one agent": [f"/errors?agent={agent_name}", "/facets"],
        "Errors, only new": ["/errors?only_new=true", "/facets"],
        "Findings": ["/findings", "/findings/summary", "/facets"],
        "Findings, UTC+05:30": ["/findings", "/findings/summary?utc_offset=330", "/facets"],
        "Incidents": ["/incidents", "/incidents/summary", "/facets"],
        "Incident": [f"/incidents/{incident['id']}"],
    }


def measure_load_times(api: Api, rounds: int) -> dict[str, list[float]]:
    """A page's requests run concurrently, and its load time ends with the last response."""
    requests = list_page_requests(api)
    times: dict[str, list[float]] = {name: [] for name in requests}
    with ThreadPoolExecutor() as browser:
        for _ in range(rounds):
            for name, paths in requests.items():
                start_time = time.perf_counter()
                list(browser.map(api.get, paths))
                times[name].append(time.perf_counter() - start_time)
    return times


def measure_forwarding_times(
    backend: harness.Backend, send: Callable[[bytes], None], is_done: Callable[[], bool]
) -> list[float]:
    """Time each healthy span from the send call to the backend. Roots are held, so they are not timed."""
    send_times = {}
    while not is_done():
        spans = spans_of(agent(chat("Done.")), trace=random.getrandbits(128))
        call, root = (shift_timestamps(request_of([span]), time.time()) for span in spans)
        send_times[harness.list_span_keys(call)[0]] = time.perf_counter()
        send(call)
        send(root)
        time.sleep(1 / PROBES_PER_SECOND)
    wait_until(lambda: send_times.keys() <= backend.arrivals.keys())
    return [backend.arrivals[key] - start_time for key, start_time in send_times.items()]


def print_percentiles(name: str, seconds: list[float], percentile: int) -> None:
    percentiles = quantiles(seconds, n=100, method="inclusive")
    print(
        f"{name:26} p50 {percentiles[49] * 1000:6.1f} ms   p{percentile} {percentiles[percentile - 1] * 1000:6.1f} ms"
    )


def measure_latencies(api: Api, backend: harness.Backend, send: Callable[[bytes], None], rounds: int) -> None:
    with ThreadPoolExecutor(1) as reader:
        loading = reader.submit(measure_load_times, api, rounds)
        forwarding_times = measure_forwarding_times(backend, send, loading.done)
    for name, seconds in loading.result().items():
        print_percentiles(name, seconds, 95)
    print_percentiles(f"{len(forwarding_times)} healthy spans", forwarding_times, 99)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--directory", type=Path, help="keep the store here; if it is already filled, only measure")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory = arguments.directory and arguments.directory.resolve()
        options = {}
        if arguments.postgresql:
            options["database"] = stack.enter_context(Postgres({}, directory and directory / "postgresql")).url()
        directory = directory or Path(stack.enter_context(TemporaryDirectory()))
        backend = stack.enter_context(harness.Backend())
        exporters = build_triage_exporters(backend, max_size_mib=16_384, **options)
        program = stack.enter_context(
            harness.run_spantriage_sidecar(exporters, storage={"directory": str(directory / "storage")})
        )
        send = stack.enter_context(harness.open_grpc_sender(program.grpc_endpoint))
        if not (marker_path := directory / "filled").exists():
            fill_store(program, backend, send, arguments.spans)
            marker_path.touch()
        measure_latencies(Api(program.sidecar.console_url), backend, send, arguments.rounds)


if __name__ == "__main__":
    main()
