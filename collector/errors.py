"""Errors that the user can correct."""


class UserError(Exception):
    """Invalid input, config or environment. A command prints the message without a traceback and exits with 2."""
