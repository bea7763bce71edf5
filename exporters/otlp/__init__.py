"""Forwards requests to an OTLP backend."""

from exporters.otlp.grpc import OtlpGrpcExporter, OtlpGrpcOptions
from exporters.otlp.http import OtlpHttpExporter, OtlpHttpOptions

__all__ = ["OtlpGrpcExporter", "OtlpGrpcOptions", "OtlpHttpExporter", "OtlpHttpOptions"]
