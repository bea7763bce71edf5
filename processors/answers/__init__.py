"""Classifies final answers with trained models, and tools by the English words in their names."""

from processors.answers.answer import Answer, is_give_up
from processors.answers.classifiers import Classifier
from processors.answers.tools import (
    extract_topics,
    is_human_handoff_tool,
    is_messaging_tool,
    is_mutating_tool,
    is_output_format_tool,
    is_read_only_tool,
    is_shell_tool,
)

__all__ = [
    "Answer",
    "Classifier",
    "extract_topics",
    "is_give_up",
    "is_human_handoff_tool",
    "is_messaging_tool",
    "is_mutating_tool",
    "is_output_format_tool",
    "is_read_only_tool",
    "is_shell_tool",
]
