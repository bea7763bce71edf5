"""Prints, for each language in a file of labelled answers, the give-ups caught and the good answers flagged."""

import argparse
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from processors.answers import Answer, Classifier
from training.labelled_answers import read_answers


def format_rates(results: Sequence[tuple[bool, bool]]) -> str:
    """Format pairs of (expected, actual)."""
    caught = [actual for expected, actual in results if expected]
    flagged = [actual for expected, actual in results if not expected]
    return f"caught {format_rate(caught)}  flagged {format_rate(flagged)}"


def format_rate(results: Sequence[bool]) -> str:
    rate = f"{sum(results) / len(results):.1%}" if results else "-"
    return f"{rate:>6} {f'({sum(results)} of {len(results)})':14}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help='JSON Lines with "label" (gave_up or ok), "language" and "answer"')
    parser.add_argument("-v", "--verbose", action="store_true", help="also print each misclassified answer")
    arguments = parser.parse_args(argv)
    try:
        labelled_answers = sorted(read_answers(arguments.path), key=attrgetter("language"))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for language, group in groupby(labelled_answers, attrgetter("language")):
        results, abstentions = [], []
        for labelled in group:
            answer = Answer(labelled.answer)
            expected, actual = labelled.label == "gave_up", answer.is_classified_as(Classifier.GAVE_UP)
            results.append((expected, actual))
            abstentions.append(not answer.is_language_supported)
            if arguments.verbose and expected != actual:
                print(f"  expected {labelled.label}: {labelled.answer!r}")
        print(f"{language:3} {format_rates(results)}  abstained {format_rate(abstentions)}".rstrip())


if __name__ == "__main__":
    main()
