"""Configuration, in the shape of the OpenTelemetry Collector's."""

from collector.config.load import load_config, load_forwarder, load_processing
from collector.config.model import (
    Component,
    Config,
    PipelineOptions,
    Processing,
    RunOptions,
    ServiceOptions,
    StorageOptions,
    TelemetryOptions,
)
from collector.config.receiver import OtlpReceiverOptions

__all__ = [
    "Component",
    "Config",
    "OtlpReceiverOptions",
    "PipelineOptions",
    "Processing",
    "RunOptions",
    "ServiceOptions",
    "StorageOptions",
    "TelemetryOptions",
    "load_config",
    "load_forwarder",
    "load_processing",
]
