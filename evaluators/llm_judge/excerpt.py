"""Encodes a transcript for the judge: masked, bounded, and escaped so that its text cannot leave a JSON string."""

import re
from typing import NamedTuple

import msgspec

from collector.support.masking import MASK, Masker
from collector.transcript import Step, Transcript

_MIN_FIELD_CHARS = 120
"""Steps are omitted before fields are truncated below this length."""
_MAX_STEP_COUNT = 200
_OUTER_STEP_WEIGHT = 4
"""The first and the last step, usually the request and the answer, keep this many times as much text."""
_TEXT_FIELDS = ("agent", "tool", "arguments", "result", "error", "text")
_CONTROL_TOKEN_START = re.compile(rf"<|(?!{re.escape(MASK)})\[(?=/?[A-Za-z_]+\])")
"""A server parses text such as `<|im_start|>` or `[INST]` as a control token, which would start a new message."""


class Excerpt(NamedTuple):
    text: str
    span_ids: list[str]


def build_excerpt(transcript: Transcript, masker: Masker, max_chars: int) -> Excerpt:
    """Shorten the longest fields first, then omit steps from the middle. `transcript` must have a step."""
    # Masking precedes truncation, because a truncated credential no longer matches its pattern.
    steps = [_mask_step(step, masker) for step in _select_outer_items(transcript.steps, _MAX_STEP_COUNT)]
    field_chars = max_chars
    while len(text := _encode_steps(steps, len(transcript.steps), field_chars)) > max_chars:
        if field_chars > _MIN_FIELD_CHARS or len(steps) <= 2:
            field_chars = field_chars * 3 // 4
        else:
            steps = _select_outer_items(steps, len(steps) * 3 // 4)
    return Excerpt(text, list(dict.fromkeys(step["span_id"] for step in steps)))


def _select_outer_items[Item](items: list[Item], count: int) -> list[Item]:
    return items if len(items) <= count else items[: count // 2] + items[count // 2 - count :]


def _mask_step(step: Step, masker: Masker) -> dict[str, str]:
    texts = {name: masker.mask_text(text) for name in _TEXT_FIELDS if (text := getattr(step, name)) is not None}
    return {"kind": step.kind, "span_id": step.span_id, **texts}


def _encode_steps(steps: list[dict[str, str]], total_count: int, field_chars: int) -> str:
    entries: list[dict[str, str] | dict[str, int]] = []
    for index, step in enumerate(steps):
        limit = field_chars * (_OUTER_STEP_WEIGHT if index in (0, len(steps) - 1) else 1)
        entries.append(step | {name: _truncate_text(step[name], limit) for name in _TEXT_FIELDS if name in step})
    if total_count > len(steps):
        entries.insert(len(steps) // 2, {"omitted_steps": total_count - len(steps)})
    encoded = msgspec.json.encode({"steps": entries}).decode()
    return _CONTROL_TOKEN_START.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded)


def _truncate_text(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    edge_chars = max_chars // 2
    return f"{text[:edge_chars]} …{len(text) - 2 * edge_chars} characters omitted… {text[len(text) - edge_chars :]}"
