"""Generated requests, valid and invalid, cause no 5xx, and every response conforms to /openapi.json."""

import json
import subprocess
import sys

from exporters.triage.api.operations import OPERATIONS
from tests.exporters.triage.traces import build_failing_trace, build_healthy_trace

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_responses_conform_to_the_openapi_document(triage, tmp_path):
    trace = build_failing_trace(conversation_id="ticket", service_version="1")
    trace.add_retry_chain("fetch", "timed out")
    triage.store_batches(trace, build_healthy_trace(slow=True))
    document = triage.get("/openapi.json")
    # Use existing ids, because random ones only produce 404 responses.
    existing_ids = {"trace_id": trace.id, "span_id": trace.errors[0].span_id, "conversation_id": "ticket"}
    for path, operations in document["paths"].items():
        existing_ids["id"] = trace.findings[0].finding.id if path.startswith("/findings") else 1
        for parameter in (item for operation in operations.values() for item in operation["parameters"]):
            if parameter["in"] == "path":
                parameter["example"] = existing_ids[parameter["name"]]
    (tmp_path / "openapi.json").write_text(json.dumps(document))

    options = {
        "url": triage.url,
        "header": f"Authorization: Bearer {triage.token}",
        "checks": CHECKS,
        "phases": "examples,coverage,fuzzing",
        "max-examples": 15,
        "seed": 1,
        "suppress-health-check": "all",
        "request-timeout": 60,
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {len(OPERATIONS)}" in result.stdout
