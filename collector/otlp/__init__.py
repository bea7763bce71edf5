"""OTLP encoding, decoding, validation and repair."""
