"""Replies that OpenInference and OpenLLMetry flatten into numbered attribute keys."""

import re

_FLATTENED_KEY = re.compile(
    r"""^(?:llm\.output_messages\.(?P<message>\d{1,9})\.message\.|gen_ai\.completion\.(?P<choice>\d{1,9})\.)
        (?:(?P<content>content|refusal)
          |contents\.\d+\.message_content\.(?P<part>text)
          |(?P<request>tool_calls\.\d+\.(?:tool_call\.function\.)?name|function_call_name)
          |role)$""",
    re.VERBOSE,
)
_REPLY_PREFIXES = ("llm.output_messages.", "gen_ai.completion.")
_DOCUMENT_KEY = re.compile(r"retrieval\.documents\.(\d+)\.")


def count_flattened_documents(keys: list[str]) -> int:
    return len({match[1] for match in map(_DOCUMENT_KEY.match, keys) if match})


def index_flattened_reply(keys: list[str]) -> tuple[list[int] | None, list[tuple[int, int | None]]]:
    """Return the indexes of the reply's texts (None without a flattened reply), and each request's name and arguments.

    A message's `content` repeats its parts, so the parts are skipped when both are present.
    """
    matches = [
        (index, match)
        for index, key in enumerate(keys)
        if key.startswith(_REPLY_PREFIXES) and (match := _FLATTENED_KEY.match(key))
    ]
    if not matches:
        return None, []
    matches.sort(key=lambda item: int(item[1]["message"] or item[1]["choice"]))
    messages_with_content = {match["message"] for _, match in matches if match["content"]}
    text_indexes = [
        index
        for index, match in matches
        if match["content"] or (match["part"] and match["message"] not in messages_with_content)
    ]
    indexes_by_key = {key: index for index, key in enumerate(keys)}
    return text_indexes, [
        (index, indexes_by_key.get(_get_arguments_key(match[0]))) for index, match in matches if match["request"]
    ]


def _get_arguments_key(name_key: str) -> str:
    prefix = name_key.removesuffix("name")
    return f"{prefix}arguments_json" if prefix.endswith("function_call_") else f"{prefix}arguments"
