"""Receivers: OTLP over gRPC and HTTP."""

from collector.receivers.otlp import OtlpReceiver

__all__ = ["OtlpReceiver"]
