"""`spantriage doctor`."""

import asyncio
from argparse import Namespace
from collections.abc import Iterable, Iterator

import msgspec
lazy import aiohttp

from collector.commands.offline import OfflineAnalyzer
from collector.commands.stderr import configure_logging, print_notices, show_progress
from collector.config import TelemetryOptions, load_config, load_processing
from collector.doctor.instrumentation_stats import InstrumentationStats, ServiceStats
from collector.doctor.report import format_service_report
from collector.errors import UserError
from collector.options import ConfigError
from collector.otlp.files import FileRequest, read_requests
from collector.support.endpoint import Endpoint

_TIMEOUT_SECONDS = 10


def main(arguments: Namespace) -> int:
    if not arguments.paths:
        endpoint = _resolve_endpoint(arguments)
        _print_reports(
            asyncio.run(_fetch_service_stats(endpoint)), f"The sidecar at {endpoint} has had no spans since it started."
        )
    elif arguments.endpoint:
        raise UserError(f"--endpoint {arguments.endpoint} cannot be combined with PATH arguments")
    else:
        _analyze_files(arguments)
    return 0


def _analyze_files(arguments: Namespace) -> None:
    processing = load_processing(arguments.config)
    print_notices(processing.notices)
    configure_logging(with_timestamps=False)
    stats, analyzer = InstrumentationStats(), OfflineAnalyzer(processing)
    with show_progress(arguments.paths, "Reading") as advance:
        for result in analyzer.analyze_requests(_record_requests(read_requests(arguments.paths, advance), stats)):
            for run in result.runs:
                stats.add_run(run)
    if (services := stats.list_services()) or not analyzer.input_errors.messages:
        _print_reports(services, "The input holds no spans.")
    analyzer.input_errors.raise_if_any()


def _record_requests(requests: Iterable[FileRequest], stats: InstrumentationStats) -> Iterator[FileRequest]:
    for request in requests:
        if request.signal == "traces":
            stats.add_request(request.payload)
        yield request


def _resolve_endpoint(arguments: Namespace) -> Endpoint:
    if arguments.endpoint:
        try:
            endpoint = Endpoint.parse(arguments.endpoint)
        except ConfigError:
            raise UserError(
                f"--endpoint must be HOST:PORT, such as localhost:13133, got {arguments.endpoint!r}"
            ) from None
    else:
        endpoint = (
            load_config(arguments.config).service.telemetry if arguments.config else TelemetryOptions()
        ).endpoint
    return endpoint.resolve_wildcard()


async def _fetch_service_stats(endpoint: Endpoint) -> list[ServiceStats]:
    try:
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
        async with aiohttp.request(
            "GET", f"http://{endpoint}/doctor", timeout=timeout, allow_redirects=False
        ) as response:
            return msgspec.json.decode(await response.read(), type=list[ServiceStats])
    except aiohttp.ClientConnectorError, TimeoutError:
        raise UserError(f"no sidecar answers at {endpoint}; start one, or pass --endpoint or PATH") from None
    except aiohttp.ClientError, msgspec.DecodeError:
        raise UserError(f"{endpoint} is not a sidecar's telemetry address (service.telemetry.endpoint)") from None


def _print_reports(services: list[ServiceStats], empty_message: str) -> None:
    print("\n\n".join("\n".join(format_service_report(service)) for service in services) or empty_message)
