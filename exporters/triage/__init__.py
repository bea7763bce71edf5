"""Stores runs, spans, errors and findings, and serves them as an API, a console and MCP tools."""

from exporters.triage.options import TriageOptions
lazy from exporters.triage.exporter import TriageExporter

__all__ = ["TriageExporter", "TriageOptions"]
