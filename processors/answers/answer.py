"""Extracts the prose of a final answer and classifies it."""

import re

from collector.support.text_model import extract_features
from processors.answers.classifiers import Classifier, load_model
from processors.answers.language import is_supported_language

# An answer states its outcome first and its next step last, so the middle is skipped.
_HEAD_LENGTH = 400
_TAIL_LENGTH = 250

# Truncation to an excerpt may have removed the closing tag.
_REASONING_BLOCK = re.compile(r"<(think|thinking|reasoning|scratchpad)>.*?(?:</\1>|(?= … )|$)", re.DOTALL)
# In code and quotations, "I" does not refer to the agent.
_QUOTED = re.compile(r'```.*?(?:```|$)|"[^"\n]*+"|“[^”\n]*+”|„[^“\n]*+“|«[^»\n]*+»|「[^」\n]*+」|\n>[^\n]*', re.DOTALL)
# Features ignore case, so a two-letter code would match a word: "EU" and "eu-west-1" are the Portuguese for "I".
_TWO_LETTER_CODE = re.compile(r"\b(?:[A-Z]{2}\b|eu(?=-))", re.ASCII)
_UNPARSED_CALL = re.compile(
    r"(?:</function>|</tool_call>|</function_calls>|<function=[^\n]*>|\[TOOL_CALLS\][^\n]*|<\|python_tag\|>[^\n]*"
    r"|```tool_(?:code|call)\n[^`]*)[\s`]*$"
)
_CALL_AS_JSON = re.compile(
    r'\{\s*(?:"type": ?"function",\s*)?"name": ?"[\w.-]+",\s*"(?:parameters|arguments)": ?\{(?!\s*"type")'
)


class Answer:
    __slots__ = ("_features", "_is_call", "_is_supported", "_text", "has_thoughts", "is_blank", "prose")

    def __init__(self, text: str) -> None:
        self.has_thoughts = False
        if "<" in text:
            text, block_count = _REASONING_BLOCK.subn("", text)
            self.has_thoughts = block_count > 0
        text = text.strip()
        self.is_blank = not text
        self._is_call = False
        if text.startswith(("{", '["', "[{")):
            self._is_call = _CALL_AS_JSON.match(text) is not None
            text = ""  # Structured output is data, so its strings are not classified.
        self._text = text
        if not text.isascii() or '"' in text or "```" in text or "\n>" in text:
            text = _QUOTED.sub(" ", text).strip()
        if len(text) > _HEAD_LENGTH + _TAIL_LENGTH:
            text = f"{text[:_HEAD_LENGTH]}\n{text[-_TAIL_LENGTH:]}"
        self.prose = text
        self._features: tuple[int, ...] | None = None
        self._is_supported: bool | None = None

    @property
    def features(self) -> tuple[int, ...]:
        """The distinct feature indexes. Each classifier iterates over them, which is faster in a tuple."""
        if self._features is None:
            # The suffix makes each code a token of its own, with no word class.
            text = self.prose if self.prose.isupper() else _TWO_LETTER_CODE.sub(r"\g<0>xx", self.prose)
            self._features = tuple(extract_features(text))
        return self._features

    @property
    def is_language_supported(self) -> bool:
        if self._is_supported is None:
            self._is_supported = is_supported_language(self.prose)
        return self._is_supported

    def is_classified_as(self, classifier: Classifier) -> bool:
        """Return the result of `classifier`. An answer with no prose, or in an unsupported language, matches none."""
        return bool(self.prose) and self.is_language_supported and load_model(classifier).is_positive(self.features)

    def ends_with_unparsed_call(self) -> bool:
        """Return whether the answer ends with tool call markup that the framework did not parse."""
        text = self._text
        has_markup = "<" in text or "[TOOL_CALLS]" in text or "```tool_" in text
        return self._is_call or (has_markup and _UNPARSED_CALL.search(text) is not None)


def is_give_up(text: str) -> bool:
    """Return whether `text` reports that the task failed, or only promises to do it."""
    return Answer(text).is_classified_as(Classifier.GAVE_UP)
