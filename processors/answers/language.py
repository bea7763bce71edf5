"""Determines whether text is in English, German, Spanish, French, Portuguese, Chinese or Japanese."""

import re

from collector.support.text_model import Features, extract_character_features
from processors.answers.classifiers import Classifier, load_model

_SAMPLE_LENGTH = 160

# From Greek to the scripts of South-East Asia, and Hangul.
_UNSUPPORTED_SCRIPT = re.compile("[\u0370-\u1cff\uac00-\ud7af]")
_MIN_UNSUPPORTED_SCRIPT_RATIO = 0.25

# Chinese and Japanese characters, and English words that other languages lack: most answers then need no model.
_CHINESE_OR_JAPANESE = re.compile("[\u3040-\u9fff]")
_ENGLISH_MARKER = re.compile(r" (?:the|and|your?|with|this|that|has|are|were|been|from) ")


def is_supported_language(text: str) -> bool:
    """Text that is in no language, such as a number, is supported."""
    if not text.isascii():
        if len(_UNSUPPORTED_SCRIPT.findall(text)) >= len(text) * _MIN_UNSUPPORTED_SCRIPT_RATIO:
            return False
        if _CHINESE_OR_JAPANESE.search(text):
            return True
    if not text or _ENGLISH_MARKER.search(text):
        return True
    return not load_model(Classifier.UNSUPPORTED_LANGUAGE).is_positive(extract_language_features(text))


def extract_language_features(text: str) -> Features:
    return extract_character_features(text[:_SAMPLE_LENGTH])
