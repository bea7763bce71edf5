"""Linear text classification on hashed n-grams. Only `learner` needs scikit-learn, so it is not imported here."""

from collector.support.text_model.features import Features, extract_character_features, extract_features
from collector.support.text_model.linear_model import LinearModel, LinearScorer, ModelFormatError

__all__ = [
    "Features",
    "LinearModel",
    "LinearScorer",
    "ModelFormatError",
    "extract_character_features",
    "extract_features",
]
