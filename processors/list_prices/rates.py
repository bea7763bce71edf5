"""The token rates of one model."""

from dataclasses import dataclass

from collector.options import require_at_least

type Rates = tuple[float, float, float, float, float, float]
type Tiers = list[tuple[float, Rates]]
"""Pairs of the maximum input token count and the rates that apply up to it."""


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars per million tokens. `output_audio` defaults to `output`, and the other optional rates to `input`."""

    input: float
    output: float = 0.0
    cache_read: float | None = None
    cache_write: float | None = None
    input_audio: float | None = None
    output_audio: float | None = None

    def __post_init__(self) -> None:
        require_at_least(self, input=0, output=0, cache_read=0, cache_write=0, input_audio=0, output_audio=0)

    def get_rates(self) -> Rates:
        cache_read, cache_write, input_audio = (
            self.input if rate is None else rate for rate in (self.cache_read, self.cache_write, self.input_audio)
        )
        output_audio = self.output if self.output_audio is None else self.output_audio
        return self.input, self.output, cache_read, cache_write, input_audio, output_audio
