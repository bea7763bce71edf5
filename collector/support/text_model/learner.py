"""Fits a `LinearModel` by logistic regression. Importing this module needs the extra `train`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import floor

import numpy as np
from msgspec import structs
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from collector.support.text_model.features import BLOCK_SIZE, FEATURE_COUNT
from collector.support.text_model.linear_model import ZERO_WEIGHT, LinearModel

FOLD_COUNT = 5
_REGULARIZATION = 0.03


@dataclass(frozen=True)
class Sample:
    features: Collection[int]
    is_positive: bool
    group: str | None = None
    """Samples of one group, such as runs of one task, stay in one fold. None is a group of its own."""
    weight: float = 1.0


@dataclass(frozen=True)
class TrainingResult:
    model: LinearModel
    scores: list[float]
    """For each sample, the score from the fold that was not trained on it. Compare it with `model.threshold`."""


class TooFewSamplesError(ValueError):
    """A class has fewer groups than cross-validation has folds."""


def train_model(samples: Sequence[Sample], max_false_alarm_rate: float) -> TrainingResult:
    """Fit a model whose threshold flags at most `max_false_alarm_rate` of the negatives in cross-validation."""
    scores = cross_validate(samples)
    negative_scores = [score for score, sample in zip(scores, samples, strict=True) if not sample.is_positive]
    threshold = select_threshold(negative_scores, max_false_alarm_rate)
    return TrainingResult(structs.replace(fit_model(samples), threshold=threshold), scores)


def select_threshold(negative_scores: Sequence[float], max_false_alarm_rate: float) -> float:
    """Return the lowest threshold that at most `max_false_alarm_rate` of `negative_scores` exceed."""
    if not 0 <= max_false_alarm_rate < 1:
        raise ValueError(f"max_false_alarm_rate must be at least 0 and less than 1, got {max_false_alarm_rate}")
    return sorted(negative_scores, reverse=True)[floor(max_false_alarm_rate * len(negative_scores))]


def cross_validate(samples: Sequence[Sample]) -> list[float]:
    """Return each sample's score from a model that was not trained on its group."""
    labels = [sample.is_positive for sample in samples]
    groups = [f"sample {i}" if sample.group is None else f"group {sample.group}" for i, sample in enumerate(samples)]
    for label, class_name in ((True, "positive"), (False, "negative")):
        group_count = len({group for group, other in zip(groups, labels, strict=True) if other == label})
        if group_count < FOLD_COUNT:
            raise TooFewSamplesError(f"need at least {FOLD_COUNT} groups of {class_name} samples, got {group_count}")
    scores = [0.0] * len(samples)
    folds = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=0)
    for training_indexes, test_indexes in folds.split(labels, labels, groups):
        model = fit_model([samples[index] for index in training_indexes])
        for index in test_indexes:
            scores[index] = model.compute_score(samples[index].features)
    return scores


def fit_model(samples: Sequence[Sample]) -> LinearModel:
    """Fit a model with a threshold of 0."""
    labels = np.array([sample.is_positive for sample in samples])
    counts = np.array([len(sample.features) for sample in samples])
    indexes = np.array([*sorted(sample.features) for sample in samples], dtype=np.int32)
    values = np.repeat(1 / np.sqrt(np.maximum(counts, 1)), counts)
    offsets = np.cumulative_sum(counts, include_initial=True, dtype=np.int32)
    columns = np.flatnonzero(np.bincount(indexes))
    matrix = csr_array((values, indexes, offsets), shape=(len(samples), FEATURE_COUNT))[:, columns]

    # Scaling by naive Bayes log-count ratios regularizes uninformative features more (Wang and Manning, 2012).
    positive_counts, negative_counts = (1 + (matrix[rows] > 0).sum(axis=0) for rows in (labels, ~labels))
    ratios = np.sqrt(np.abs(np.log(positive_counts / positive_counts.sum() * negative_counts.sum() / negative_counts)))
    matrix = (matrix * ratios).tocsc()
    sample_weights = [sample.weight for sample in samples]

    # Each block is fitted alone and the models are averaged. In a joint fit, one block leaves the other undertrained.
    blocks = [block for block in (columns < BLOCK_SIZE, columns >= BLOCK_SIZE) if block.any()]
    coefficients, bias = np.zeros(len(columns)), 0.0
    for block in blocks:
        regression = LogisticRegression(alpha=_REGULARIZATION, solver="newton-cg")
        regression.fit(matrix[:, block].tocsr(), labels, sample_weight=sample_weights)
        coefficients[block] = regression.coef_[0] * ratios[block] / len(blocks)
        bias += float(regression.intercept_[0]) / len(blocks)

    scale = float(np.abs(coefficients).max()) / (ZERO_WEIGHT - 1) or 1.0
    weights = np.full(FEATURE_COUNT, ZERO_WEIGHT, dtype=np.uint8)
    weights[columns] = np.rint(coefficients / scale) + ZERO_WEIGHT
    return LinearModel(weights=weights.tobytes(), scale=scale, bias=bias, threshold=0.0)
