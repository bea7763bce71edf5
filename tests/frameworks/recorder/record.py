"""Run the scenarios through a real framework or program and its instrumentation, against a scripted model on loopback.

    python record.py SETUP --output-directory DIR    writes DIR/SETUP.json.xz: each scenario's OTLP/JSON requests
    python record.py SETUP --endpoint URL            exports there, on the SDK's own timers

Run it in an environment with the set-up's packages, `opentelemetry-sdk` and `opentelemetry-exporter-otlp-proto-http`.
For a set-up with npm packages, run `npm install PACKAGES` in any directory and add its `node_modules/.bin` to PATH.
"""

import argparse
import json
import lzma
import os
from pathlib import Path

from node_setups import NODE_SETUPS
from opentelemetry import _logs, trace  # Deprecated names: some set-ups pin an SDK that has no others.
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from scenarios import FRAMEWORK_SCENARIOS, NEXT_MODELS, PRODUCER_SCENARIOS, SCENARIOS, scenario_state
from server import received_requests, start_server
from service_setups import SERVICE_SETUPS
from setups import SETUPS, SETUPS_WITH_NEXT_MODEL

PRODUCER_SETUPS = NODE_SETUPS | SERVICE_SETUPS


def get_setup(name):
    """Return the set-up's function and its scenarios."""
    if name in PRODUCER_SETUPS:
        setup, extra_scenarios = PRODUCER_SETUPS[name]
        return setup, [*PRODUCER_SCENARIOS, *extra_scenarios]
    excluded_scenarios = () if name in SETUPS_WITH_NEXT_MODEL else NEXT_MODELS
    return SETUPS[name], [scenario for scenario in FRAMEWORK_SCENARIOS if scenario not in excluded_scenarios]


def configure_sdk(service_name, endpoint=None):
    """Start the server and the SDK, with default batching. Return the tracer provider and the logger provider."""
    url = start_server()
    os.environ.update(
        OPENAI_BASE_URL=url,
        OPENAI_API_KEY="none",
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint or url,
        OTEL_SERVICE_NAME=service_name,
    )
    tracer_provider, logger_provider = TracerProvider(), LoggerProvider()
    tracer_provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    logger_provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    trace.set_tracer_provider(tracer_provider)
    _logs.set_logger_provider(logger_provider)
    return tracer_provider, logger_provider


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("setup", choices=[*SETUPS, *PRODUCER_SETUPS])
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--output-directory", type=Path)
    target.add_argument("--endpoint")
    arguments = parser.parse_args()

    providers = configure_sdk(arguments.setup, arguments.endpoint)
    setup, scenarios = get_setup(arguments.setup)
    run_agent = setup()
    recorded = {}
    for scenario in arguments.scenario or scenarios:
        scenario_state.start(scenario)
        try:
            print(f"{scenario}: {str(run_agent())[:80]!r}")
        except Exception as error:
            print(f"{scenario} raised {repr(error)[:2000]}")
        if arguments.output_directory:
            for provider in providers:
                provider.force_flush()
            recorded[scenario] = received_requests[:]
            received_requests.clear()
    if arguments.output_directory:
        (arguments.output_directory / f"{arguments.setup}.json.xz").write_bytes(
            lzma.compress(json.dumps(recorded).encode())
        )


if __name__ == "__main__":
    main()
