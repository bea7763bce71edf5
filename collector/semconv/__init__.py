"""Converts spans and log records to facts. No other package knows attribute conventions."""

from collector.semconv.reader import read_encoded_span, read_span
from collector.semconv.registry import is_content
from collector.semconv.source import read_source
from collector.semconv.values import convert_any_value, convert_attributes

__all__ = ["convert_any_value", "convert_attributes", "is_content", "read_encoded_span", "read_source", "read_span"]
