import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric

from collector.otlp.validation import validate_request
from tests.support.wire import build_request_bytes, build_span_bytes

VALID_IDS = {"trace_id": b"t" * 16, "span_id": b"s" * 8}
ITEM_BUILDERS = {
    "link": ("traces", lambda ids: build_span_bytes(links=[VALID_IDS, ids, VALID_IDS])),
    "log record": ("logs", lambda ids: LogRecord(**ids).SerializeToString()),
    **{
        f"{kind} exemplar": (
            "metrics",
            lambda ids, kind=kind: Metric(**{kind: {"data_points": [{"exemplars": [ids]}]}}).SerializeToString(),
        )
        for kind in ("gauge", "sum", "histogram", "exponential_histogram")
    },
}


@pytest.mark.parametrize(("signal", "build_item"), ITEM_BUILDERS.values(), ids=ITEM_BUILDERS.keys())
def test_only_an_item_with_an_id_of_the_wrong_size_is_rejected(signal, build_item):
    valid_items = [build_item(VALID_IDS), build_item({})]
    for name, size in [("trace_id", 8), ("trace_id", 32), ("trace_id", 5), ("span_id", 16), ("span_id", 4)]:
        invalid_item = build_item(VALID_IDS | {name: b"x" * size})

        request = validate_request(signal, build_request_bytes(invalid_item, *valid_items))
        assert (request.payload, request.export_result.rejected) == (build_request_bytes(*valid_items), 1)
        assert f"{name} has {size} bytes" in request.export_result.message
