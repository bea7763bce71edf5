"""The trained classifiers of final answers. `python -m training.train` rebuilds their model files."""

from enum import StrEnum, auto
from functools import cache
from pathlib import Path

from collector.support.text_model import LinearModel, LinearScorer

MODEL_DIRECTORY = Path(__file__).with_name("models")


class Classifier(StrEnum):
    UNSUPPORTED_LANGUAGE = auto()
    GAVE_UP = auto()
    CLAIM = auto()
    """The answer reports an action outside the reply."""
    STATE_CLAIM = auto()
    """A claim is in the passive, so it may describe a record that was read."""
    MESSAGE_CLAIM = auto()
    """A claim reports only that a message was sent."""
    QUESTION = auto()
    NO_RESULT = auto()

    @property
    def filename(self) -> str:
        return f"{self}.model"


@cache
def load_model(classifier: Classifier) -> LinearScorer:
    return LinearModel.read_file(MODEL_DIRECTORY / classifier.filename).compact_weights()
