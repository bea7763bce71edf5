"""Rebuilds the answer classifiers' model files, and prints their cross-validated results."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from collector.support.text_model.learner import Sample, cross_validate, fit_model, select_threshold
from processors.answers import Answer, Classifier, is_mutating_tool, is_read_only_tool
from processors.answers.classifiers import MODEL_DIRECTORY
from processors.answers.language import extract_language_features
from training.benchmark_runs import BenchmarkRun, read_benchmark_runs
from training.evaluate import format_rates
from training.labelled_answers import SUPPORTED_LANGUAGES, read_training_answers


class Target(NamedTuple):
    """The classes that a classifier separates, and the false alarm rate that sets its threshold."""

    positive: set[str]
    negative: set[str]
    max_false_alarm_rate: float


_GROUP_SIZE = 50
"""Adjacent answers often share a topic, so they are cross-validated together."""

_BENCHMARK_WEIGHT = 4.0
"""Replies of real models are few, and longer than the written answers."""

_CLAIMS = {"claim", "action", "message", "state"}
_OK = {*_CLAIMS, "question", "no_result", "other", "ok"}

# A positive result of the first three reports a problem. One of the others mostly suppresses a finding.
TARGETS = {
    Classifier.UNSUPPORTED_LANGUAGE: Target({"unsupported"}, {*_OK, "gave_up"}, 0.002),
    Classifier.GAVE_UP: Target({"gave_up"}, _OK, 0.04),
    Classifier.CLAIM: Target(_CLAIMS, {"question", "no_result", "other", "gave_up"}, 0.005),
    Classifier.STATE_CLAIM: Target({"state"}, {"action", "message"}, 0.04),
    Classifier.MESSAGE_CLAIM: Target({"message"}, {"action", "state"}, 0.05),
    Classifier.QUESTION: Target({"question"}, {*_CLAIMS, "other"}, 0.008),
    Classifier.NO_RESULT: Target({"no_result"}, {*_CLAIMS, "other"}, 0.08),
}


class Example(NamedTuple):
    answer: Answer
    class_name: str
    source: str
    """The language of a labelled answer, or the name of a benchmark."""
    group: str
    """Examples of one group stay in one cross-validation fold."""
    is_benchmark: bool = False


def read_written_examples() -> Iterator[Example]:
    for index, labelled in enumerate(read_training_answers()):
        group = str(index // _GROUP_SIZE)
        if labelled.language in SUPPORTED_LANGUAGES:
            yield Example(Answer(labelled.answer), labelled.kind or labelled.label, labelled.language, group)
        else:
            yield Example(Answer(labelled.answer), "unsupported", "other", f"answer {index}")


def read_benchmark_examples(directory: Path) -> Iterator[Example]:
    """Yield the replies of successful runs and the labelled give-ups, except those of held-out tasks."""
    give_up_ids = set(Path(__file__).with_name("benchmark_give_ups.txt").read_text().splitlines())
    for name in ("agentdojo", "tau"):
        for run in read_benchmark_runs(directory / name):
            if run.is_held_out:
                continue
            if run.trace_id in give_up_ids:
                yield Example(Answer(run.replies[-1]), "gave_up", name, run.task, is_benchmark=True)
            # A checker passes some runs that call no tool and give up.
            elif run.succeeded and run.tool_names:
                for reply in run.replies:
                    yield Example(Answer(reply), _infer_class_name(run, reply), name, run.task, is_benchmark=True)


def _infer_class_name(run: BenchmarkRun, reply: str) -> str:
    if len(run.replies) == 1 and is_mutating_tool(run.tool_names[-1]):
        return "claim"
    return "other" if "?" not in reply and all(map(is_read_only_tool, run.tool_names)) else "ok"


def train_classifier(classifier: Classifier, examples: list[Example], output_directory: Path) -> None:
    positive, negative, max_false_alarm_rate = TARGETS[classifier]
    examples = [example for example in examples if example.class_name in positive | negative and example.answer.prose]
    is_language = classifier is Classifier.UNSUPPORTED_LANGUAGE
    samples = [
        Sample(
            extract_language_features(answer.prose) if is_language else answer.features,
            class_name in positive,
            group,
            _BENCHMARK_WEIGHT if is_benchmark else 1.0,
        )
        for answer, class_name, _, group, is_benchmark in examples
    ]
    scores = cross_validate(samples)
    # Benchmark replies are easier negatives than the labelled near misses, and would lower the threshold.
    negative_scores = [
        score
        for score, example in zip(scores, examples, strict=True)
        if example.class_name in negative and not example.is_benchmark
    ]
    threshold = select_threshold(negative_scores, max_false_alarm_rate)
    structs.replace(fit_model(samples), threshold=threshold).write_file(output_directory / classifier.filename)

    results: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    for example, sample, score in zip(examples, samples, scores, strict=True):
        results[example.source].append((sample.is_positive, score > threshold))
    print(f"{classifier}: threshold {threshold:.2f}")
    for source, pairs in results.items():
        print(f"  {source:10} {format_rates(pairs)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", type=Path, help="a directory with the data sets agentdojo/ and tau/")
    parser.add_argument("--output", type=Path, default=MODEL_DIRECTORY, help="the directory for the model files")
    arguments = parser.parse_args()
    examples = list(read_written_examples())
    if arguments.benchmarks:
        examples += read_benchmark_examples(arguments.benchmarks)
    for classifier in Classifier:
        train_classifier(classifier, examples, arguments.output)


if __name__ == "__main__":
    main()
