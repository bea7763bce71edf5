"""A binary linear classifier, and its file format: zstd-compressed MessagePack."""

import re
from collections.abc import Collection
from compression import zstd
from itertools import repeat
from math import sqrt
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Self

import msgspec

from collector.support.text_model.features import FEATURE_COUNT, FEATURE_VERSION

ZERO_WEIGHT = 128
"""The byte that encodes a weight of 0."""

_MAX_DECOMPRESSED_BYTES = 2 * FEATURE_COUNT
_CHUNK_BYTES = 1 << 15
_MAX_SPARSE_WEIGHTS = 10_000
"""A dict takes about 65 bytes per weight, so with more it would save little."""
_NONZERO_WEIGHT = re.compile(b"[^%c]" % ZERO_WEIGHT)


class ModelFormatError(ValueError):
    """A file is not a model that this version can use."""


class LinearScorer(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a classifier that does not depend on how its weights are stored."""

    scale: float
    bias: float
    threshold: float

    def compute_score(self, features: Collection[int]) -> float:
        """Return the log-odds of the positive class. `features` are distinct indexes."""
        return self.bias + self.scale * self._sum_weights(features) / sqrt(len(features) or 1)

    def is_positive(self, features: Collection[int]) -> bool:
        return self.compute_score(features) > self.threshold

    def _sum_weights(self, features: Collection[int]) -> int:
        """Integer sums make a score independent of the platform and of iteration order."""
        raise NotImplementedError


class _SparseModel(LinearScorer, frozen=True, kw_only=True):
    nonzero_weights: dict[int, int]

    def _sum_weights(self, features: Collection[int]) -> int:
        return sum(map(self.nonzero_weights.get, features, repeat(ZERO_WEIGHT))) - ZERO_WEIGHT * len(features)


class LinearModel(LinearScorer, frozen=True, kw_only=True):
    feature_version: int = FEATURE_VERSION
    weights: Annotated[bytes, msgspec.Meta(min_length=FEATURE_COUNT, max_length=FEATURE_COUNT)]
    """One byte per feature."""

    def _sum_weights(self, features: Collection[int]) -> int:
        count = len(features)
        # `itemgetter` is the fastest lookup, but returns a tuple only for two indexes or more.
        weights = itemgetter(*features)(self.weights) if count > 1 else [self.weights[index] for index in features]
        return sum(weights) - ZERO_WEIGHT * count

    def compact_weights(self) -> LinearScorer:
        """Return a classifier with the same scores that takes less memory, or this one if too many weights are used."""
        if FEATURE_COUNT - self.weights.count(ZERO_WEIGHT) > _MAX_SPARSE_WEIGHTS:
            return self
        weights = {match.start(): match[0][0] for match in _NONZERO_WEIGHT.finditer(self.weights)}
        return _SparseModel(nonzero_weights=weights, scale=self.scale, bias=self.bias, threshold=self.threshold)

    def write_file(self, path: Path) -> None:
        path.write_bytes(zstd.compress(msgspec.msgpack.encode(self), level=15))

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Raise `ModelFormatError` for invalid content, and `OSError` if `path` cannot be read."""
        try:
            model = msgspec.msgpack.decode(_decompress_file(path), type=cls)
        except (zstd.ZstdError, EOFError, msgspec.DecodeError) as error:
            raise ModelFormatError(f"{path} is not a model file: {error}") from error
        if model.feature_version != FEATURE_VERSION:
            raise ModelFormatError(
                f"{path} has feature_version {model.feature_version}, expected {FEATURE_VERSION}; train the model again"
            )
        return model


def _decompress_file(path: Path) -> bytearray:
    """Read in chunks, since a single read holds three copies of the content at its peak."""
    content = bytearray()
    with zstd.open(path) as file:
        while len(content) < _MAX_DECOMPRESSED_BYTES and (chunk := file.read(_CHUNK_BYTES)):
            content += chunk
    return content
