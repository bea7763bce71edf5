"""The memory of an idle sidecar's process tree, after start-up and again after some runs, and its start-up time.

python -m benchmarks.idle [--runs 200]
"""

import argparse
import compileall
import sysconfig
import time
from pathlib import Path

import psutil

from benchmarks import harness
from benchmarks.workloads import batch_requests, generate_requests, load_recorded_templates
from tests.support.sidecar import find_free_port

SETTLE_SECONDS = 12
SPANS_PER_RUN = 10


def compile_bytecode() -> None:
    """As pip does. A process that compiles its modules keeps about 50 MiB more, and starts half as fast."""
    project_directory = Path(__file__).parents[1]
    packages = (path.parent for path in project_directory.glob("*/__init__.py"))
    for directory in (sysconfig.get_path("purelib"), *packages):
        compileall.compile_dir(directory, quiet=2)


def describe_memory(program: harness.Program) -> str:
    """RSS counts a page that two processes share twice. Anonymous memory excludes the reclaimable pages of files."""
    process = psutil.Process(program.pid)
    usages = [item.memory_info() for item in (process, *process.children(recursive=True))]
    terms = " + ".join(f"{usage.rss / harness.MIB:.0f}" for usage in usages)
    anonymous_mib = sum(usage.rss - usage.shared for usage in usages) / harness.MIB
    return f"RSS {terms} MiB, {anonymous_mib:.0f} MiB of it anonymous"


def measure_sidecar(name: str, extra_exporters: dict[str, object], run_count: int) -> None:
    requests = batch_requests(generate_requests(load_recorded_templates()), SPANS_PER_RUN * run_count, SPANS_PER_RUN)
    with harness.Backend() as backend:
        exporters = harness.build_grpc_exporters(backend, "gzip") | extra_exporters
        start_time = time.perf_counter()
        with harness.run_spantriage_sidecar(exporters) as program:
            ready_seconds = time.perf_counter() - start_time
            time.sleep(SETTLE_SECONDS)
            print(f"{name}: ready in {ready_seconds:.2f} s, {program.get_cpu_seconds():.2f} CPU seconds to start")
            print(f"  idle: {describe_memory(program)}")
            with harness.open_grpc_sender(program.grpc_endpoint) as send:
                harness.measure_program(program, backend, requests, send)
            time.sleep(SETTLE_SECONDS)
            print(f"  idle after {run_count} runs: {describe_memory(program)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    run_count = parser.parse_args().runs
    compile_bytecode()
    measure_sidecar("one gRPC exporter", {}, run_count)
    measure_sidecar("with the triage store", {"triage": {"endpoint": f"127.0.0.1:{find_free_port()}"}}, run_count)


if __name__ == "__main__":
    main()
