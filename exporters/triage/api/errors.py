"""The body of every error response."""

from msgspec import Struct


class ErrorBody(Struct):
    error: str
    message: str
