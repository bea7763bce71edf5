"""Errors in input files, collected so that one bad request does not stop a command."""

from collections.abc import Callable, Iterable, Iterator

from collector.errors import UserError
from collector.otlp.consumer import ExportResult, MalformedRequestError
from collector.otlp.files import FileRequest


class InputErrors:
    def __init__(self) -> None:
        self.messages: list[str] = []

    def process_requests[Output](
        self, requests: Iterable[FileRequest], process: Callable[[FileRequest], tuple[Output, ExportResult]]
    ) -> Iterator[Output]:
        """Yield the output of `process` per request. Record unreadable files, malformed requests and rejected items."""
        try:
            for request in requests:
                try:
                    output, export_result = process(request)
                except MalformedRequestError as error:
                    self.messages.append(f"{request.origin}: {error}")
                    continue
                if export_result.rejected:
                    self.messages.append(f"{request.origin}: {export_result.message}")
                yield output
        except UserError as error:
            self.messages.append(str(error))

    def raise_if_any(self) -> None:
        if self.messages:
            raise UserError("\n".join(self.messages))
