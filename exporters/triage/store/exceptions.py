"""Exceptions that the store raises."""


class DatabaseUnavailableError(Exception):
    """A transient failure: the call can be retried. The message contains no secret."""


class ApiError(Exception):
    """A rejected request. `code` is machine-readable, and `status` is the HTTP status code."""

    status = 400

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class InvalidInputError(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__("invalid_input", message)


class NotFoundError(ApiError):
    status = 404

    def __init__(self, resource_type: str) -> None:
        super().__init__("not_found", f"There is no such {resource_type}.")


class ConflictError(ApiError):
    status = 409
