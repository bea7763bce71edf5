"""Builds transcripts from OTLP requests, with the engine's run assembly and the readers of `semconv`."""

# `span_text` needs no engine.
lazy from collector.transcripts.builder import build_transcripts

__all__ = ["build_transcripts"]
