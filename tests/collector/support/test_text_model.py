import random
from compression import zstd
from itertools import product
from string import ascii_lowercase
from zlib import crc32

import pytest
from msgspec import structs

from collector.support.text_model import LinearModel, ModelFormatError, extract_features
from collector.support.text_model.features import BLOCK_SIZE, FEATURE_COUNT, FEATURE_VERSION
from collector.support.text_model.learner import Sample, TooFewSamplesError, select_threshold, train_model

WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath"]


def build_samples(count, group=None):
    """Every second sample is positive and contains "zebra"."""
    rng = random.Random(0)
    return [
        Sample(extract_features(" ".join(rng.sample(WORDS, 4)) + " zebra" * (index % 2)), index % 2 == 1, group)
        for index in range(count)
    ]


@pytest.fixture(scope="module")
def model():
    return train_model(build_samples(60), max_false_alarm_rate=0).model


def test_features_ignore_case_digit_values_and_unicode_form():
    assert extract_features("Ｃafé No. 12 isn’t") == extract_features("cafe\u0301 no. 97 ISN'T")
    assert extract_features("dog bites man") != extract_features("man bites dog")


def test_features_are_those_that_existing_models_were_trained_on():
    texts = [
        "",
        "I'm sorry, I could not cancel order 42. Try again?",
        "Désolé, l'erreur persiste.",
        "很遗憾,我无法完成。",
    ]
    digest = crc32(repr([sorted(extract_features(text, name)) for text in texts for name in ("", "answer")]).encode())

    assert (FEATURE_VERSION, digest) == (1, 2372607576)


def test_features_do_not_depend_on_the_word_cache():
    before = extract_features("the refund failed")
    extract_features(" ".join(map("".join, product(ascii_lowercase, repeat=3))))

    assert extract_features("the refund failed") == before


def test_namespaces_share_no_feature():
    assert extract_features("it failed", "answer").isdisjoint(extract_features("it failed", "result"))


def test_translations_share_word_class_features():
    def select_class_features(text):
        return {index for index in extract_features(text) if index >= BLOCK_SIZE}

    assert select_class_features("unfortunately") == select_class_features("leider") == select_class_features("遗憾")
    assert select_class_features("l'erreur") == select_class_features("errors") != select_class_features("leider")


@pytest.mark.parametrize("text", ["", "\0", "\ud800", "😀" * 50, "x" * 10_000], ids=range(5))
def test_features_of_any_text_are_in_range(text):
    assert 0 <= min(extract_features(text)) <= max(extract_features(text)) < FEATURE_COUNT


def test_model_classifies_unseen_text(model):
    assert model.is_positive(extract_features("a zebra"))
    assert not model.is_positive(extract_features("birch amber grove heath"))


def test_compacted_model_has_the_same_scores(model):
    compacted = model.compact_weights()
    feature_sets = [sample.features for sample in build_samples(20)] + [set(), {0}, extract_features("unseen words")]

    assert compacted is not model
    assert list(map(compacted.compute_score, feature_sets)) == list(map(model.compute_score, feature_sets))


def test_training_is_deterministic(model):
    assert train_model(build_samples(60), max_false_alarm_rate=0).model == model


def test_threshold_bounds_false_alarm_rate():
    assert [select_threshold(range(100), rate) for rate in (0, 0.03, 0.039)] == [99, 96, 96]
    with pytest.raises(ValueError, match="max_false_alarm_rate must be at least 0 and less than 1, got 1"):
        select_threshold(range(100), 1)


@pytest.mark.parametrize("samples", [build_samples(8), build_samples(60, group="one task")], ids=["samples", "groups"])
def test_rejects_too_few_groups(samples):
    with pytest.raises(TooFewSamplesError, match="at least 5 groups of positive samples"):
        train_model(samples, 0.03)


def test_model_file_round_trip(model, tmp_path):
    model.write_file(tmp_path / "model")

    assert LinearModel.read_file(tmp_path / "model") == model


@pytest.mark.parametrize(
    ("changes", "message"), [({"feature_version": 0}, "feature_version 0"), ({"weights": b"short"}, "weights")]
)
def test_rejects_incompatible_model(model, tmp_path, changes, message):
    structs.replace(model, **changes).write_file(tmp_path / "model")

    with pytest.raises(ModelFormatError, match=message):
        LinearModel.read_file(tmp_path / "model")


@pytest.mark.parametrize("content", [b"", b"text", zstd.compress(b"text"), zstd.compress(b"text")[:-2]], ids=range(4))
def test_rejects_other_files(tmp_path, content):
    (tmp_path / "model").write_bytes(content)

    with pytest.raises(ModelFormatError, match="is not a model file"):
        LinearModel.read_file(tmp_path / "model")
