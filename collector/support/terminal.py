"""Formatting and escaping of terminal output."""

DIM, RED, GREEN, YELLOW = 2, 31, 32, 33
STATUS_COLORS: dict[str | None, int] = {"success": GREEN, "warning": YELLOW, "failed": RED}


def apply_color(text: str, color: int | None) -> str:
    return f"\x1b[{color}m{text}\x1b[0m" if color else text


def format_duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def escape_unprintable(text: str, limit: int | None = None) -> str:
    """Escape the characters that a terminal would interpret: escape sequences, line breaks and direction marks.

    Text longer than `limit` is truncated to `limit` characters, of which the last is an ellipsis.
    """
    if not text.isprintable():
        text = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"
