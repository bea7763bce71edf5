"""The features of a whole run, which `spantriage train` and `trained_classifier` share."""

from collector.support.text_model import Features, extract_features
from collector.transcript import Transcript

_MAX_TEXT_CHARS = 2000
_MAX_RESULT_CHARS = 300
_MAX_TOOL_CALLS = 200


def extract_run_features(transcript: Transcript) -> Features:
    calls = [step for step in transcript.steps if step.kind == "tool_call"][-_MAX_TOOL_CALLS:]
    features = extract_features((transcript.answer or "")[-_MAX_TEXT_CHARS:], "answer")
    features |= extract_features(" ".join(_join_words(call.tool or "") for call in calls), "tools")
    for call in calls:
        features |= extract_features((call.arguments or "")[:_MAX_TEXT_CHARS], "arguments")
        features |= extract_features((call.error or call.result or "")[:_MAX_RESULT_CHARS], "result")
    return features


def _join_words(tool: str) -> str:
    """One token for each name makes the n-grams sequences of calls."""
    return "".join(filter(str.isalnum, tool))
