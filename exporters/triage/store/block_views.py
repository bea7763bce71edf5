"""Views that read spans column-wise. Protobuf merges the repeats of a message that is declared singular."""

from collector.otlp.views import build_view_classes

_VIEWS = build_view_classes(
    "spantriage.columns",
    {
        "Request": {1: "Resources resources"},
        "Resources": {1: "Headers header", 2: "Scopes scopes"},
        "Headers": {1: "repeated bytes attributes"},
        "Scopes": {2: "Spans spans"},
        "Spans": {
            1: "repeated bytes trace_ids",
            2: "repeated bytes span_ids",
            7: "repeated fixed64 starts",
            9: "repeated bytes attributes",
            15: "repeated bytes statuses",
        },
    },
)
SpanColumnsView = _VIEWS["Request"]
ConcatenatedSpansView = _VIEWS["Spans"]
