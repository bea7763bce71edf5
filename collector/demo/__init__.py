"""A sample agent with a scripted model, which sends its traces through the real OpenTelemetry SDK."""

from collector.demo.traffic import generate_traffic

__all__ = ["generate_traffic"]
