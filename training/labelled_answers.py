"""The training format: JSON Lines, one labelled answer per line."""

from pathlib import Path
from typing import Literal

import msgspec

ANSWER_DIRECTORY = Path(__file__).with_name("answers")
SUPPORTED_LANGUAGES = ("en", "de", "es", "fr", "pt", "zh", "ja")

type Kind = Literal["action", "message", "state", "question", "no_result", "other"]


class LabelledAnswer(msgspec.Struct, frozen=True):
    label: Literal["gave_up", "ok"]
    language: str
    answer: str
    kind: Kind | None = None
    """What an `ok` answer is. An answer without a kind does not train the classifiers of kinds."""


def read_answers(path: Path) -> list[LabelledAnswer]:
    answers = []
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                answers.append(msgspec.json.decode(line, type=LabelledAnswer))
        except msgspec.DecodeError as error:
            raise ValueError(f"{path}, line {line_number}: {error}") from error
    return answers


def read_training_answers() -> list[LabelledAnswer]:
    return [*read_answers(path) for path in sorted(ANSWER_DIRECTORY.glob("*.jsonl"))]
