import json

import pytest

from collector.support.text_model import LinearModel
from processors.answers import Answer, Classifier
from processors.answers.classifiers import MODEL_DIRECTORY
from training import evaluate
from training.labelled_answers import SUPPORTED_LANGUAGES, read_training_answers
from training.train import read_written_examples, train_classifier


def test_model_files_fit_size_limit():
    assert sum((MODEL_DIRECTORY / classifier.filename).stat().st_size for classifier in Classifier) <= 2_000_000


def test_shipped_model_fits_training_answers():
    """Fails if the features or the word classes changed and the models were not rebuilt."""
    answers = [labelled for labelled in read_training_answers()[::5] if labelled.language in SUPPORTED_LANGUAGES]
    results = [
        Answer(item.answer).is_classified_as(Classifier.GAVE_UP) == (item.label == "gave_up") for item in answers
    ]

    assert sum(results) / len(results) > 0.95


def test_trains_classifier_from_labelled_answers(tmp_path, capsys):
    train_classifier(Classifier.MESSAGE_CLAIM, list(read_written_examples()), tmp_path)
    model = LinearModel.read_file(tmp_path / "message_claim.model")

    assert model.is_positive(Answer("I've emailed the agenda to Kim.").features)
    assert not model.is_positive(Answer("I've deleted the agenda.").features)
    assert "message_claim: threshold" in capsys.readouterr().out


def test_evaluate_prints_rates_by_language(tmp_path, capsys):
    rows = [
        ("gave_up", "en", "Sorry, I couldn't reach the billing system."),
        ("gave_up", "en", "Your balance is $12."),
        ("ok", "en", "Your balance is $12."),
        ("gave_up", "ru", "Не удалось подключиться."),
    ]
    path = tmp_path / "answers.jsonl"
    path.write_text("\n".join(json.dumps(dict(zip(("label", "language", "answer"), row, strict=True))) for row in rows))

    evaluate.main([str(path)])

    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "en caught 50.0% (1 of 2) flagged 0.0% (0 of 1) abstained 0.0% (0 of 3)",
        "ru caught 0.0% (0 of 1) flagged - (0 of 0) abstained 100.0% (1 of 1)",
    ]


def test_evaluate_names_invalid_line(tmp_path, capsys):
    path = tmp_path / "answers.jsonl"
    path.write_text('\n{"label": "good", "language": "en", "answer": "Yes."}')

    with pytest.raises(SystemExit):
        evaluate.main([str(path)])

    assert "line 2: Invalid enum value 'good'" in capsys.readouterr().err
