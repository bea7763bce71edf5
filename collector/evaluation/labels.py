"""The label file: one JSON object a line, which says whether a trace really failed."""

import json
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from collector.errors import UserError


class TraceLabel(msgspec.Struct, omit_defaults=True):
    trace_id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{32}\Z")]
    label: Literal["failed", "succeeded"]
    group: str | None = None
    """Traces of one group, such as attempts at one task, stay in one fold of a cross-validation."""

    @property
    def is_failed(self) -> bool:
        return self.label == "failed"


def read_labels(path: Path) -> dict[str, TraceLabel]:
    """Return the labels by lower-case trace id."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"--labels: cannot read {path}: {error.strerror}") from None
    lines = content.decode(json.detect_encoding(content), errors="replace").split("\n")
    labels: dict[str, TraceLabel] = {}
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            label = msgspec.json.decode(line, type=TraceLabel)
        except msgspec.DecodeError as error:
            expected = '{"trace_id": "<32 hexadecimal digits>", "label": "failed" or "succeeded"}'
            raise UserError(f"{path}, line {line_number}: {error}; expected {expected}") from None
        if labels.setdefault(label.trace_id.lower(), label).label != label.label:
            raise UserError(f"{path}, line {line_number}: trace {label.trace_id} is labelled both failed and succeeded")
    if not labels:
        raise UserError(f"--labels: {path} contains no label")
    return labels
