"""Generates the demo's traffic: each scenario once, then a random one every few seconds."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Tracer

from collector.demo.history import VERSION, generate_history
from collector.demo.scenarios import SCENARIO_WEIGHTS
from collector.demo.simulator import RunSimulator
from collector.demo.span_exporter import create_span_exporter
from collector.service.service import Service

_RUN_INTERVAL_SECONDS = 4.0
_INITIAL_BACKDATE_SECONDS = 20
_MAX_QUEUED_SPANS = 20_000
"""The history is generated faster than it is exported, and the SDK drops spans when its queue is full."""


@contextmanager
def generate_traffic(service: Service, *, with_history: bool = False) -> Iterator[None]:
    exporter = create_span_exporter(service)
    stopped = threading.Event()
    threading.Thread(
        target=_run_scenarios, args=(exporter, with_history, stopped), name="sample agent", daemon=True
    ).start()
    try:
        yield
    finally:
        stopped.set()


def _run_scenarios(exporter: SpanExporter, with_history: bool, stopped: threading.Event) -> None:
    processor = BatchSpanProcessor(exporter, max_queue_size=_MAX_QUEUED_SPANS, schedule_delay_millis=200)
    rng = random.Random()

    @cache
    def get_tracer(version: str) -> Tracer:
        attributes = {"service.name": "sample-shop", "service.version": version, "deployment.environment.name": "demo"}
        provider = TracerProvider(ALWAYS_ON, resource=Resource(attributes), shutdown_on_exit=False)
        provider.add_span_processor(processor)
        return provider.get_tracer("sample-agent")

    def wait_until(time_ns: int) -> None:
        if stopped.wait(max(time_ns - time.time_ns(), 0) / 1e9):
            threading.Event().wait()  # The process is exiting, and the receiver has stopped.

    def create_simulator(start: float, version: str = VERSION) -> RunSimulator:
        return RunSimulator(get_tracer(version), int(start * 1e9), rng, wait_until)

    for start_time, version, scenario in generate_history(rng) if with_history else ():
        scenario(create_simulator(start_time.timestamp(), version))
    for scenario in SCENARIO_WEIGHTS:
        scenario(create_simulator(time.time() - _INITIAL_BACKDATE_SECONDS))
    while not stopped.wait(_RUN_INTERVAL_SECONDS):
        (scenario,) = rng.choices(list(SCENARIO_WEIGHTS), list(SCENARIO_WEIGHTS.values()))
        scenario(create_simulator(time.time()))
