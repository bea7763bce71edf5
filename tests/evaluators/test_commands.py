"""`evaluate`, and `train` with `trained_classifier`."""

import json
import random

import pytest
import yaml

from collector.cli import main
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.judge import FAULT_MARKER, JudgeEndpoint, build_refund_request, write_traces

pytestmark = pytest.mark.usefixtures("in_process_commands")


@pytest.fixture
def run_command(capsys):
    def run(*arguments):
        return main([*map(str, arguments)]), *capsys.readouterr()

    return run


def write_data(directory, payloads, labels):
    """Return the arguments that name the data. `labels` is by trace number."""
    directory.mkdir()
    write_traces(directory / "traces.jsonl", payloads)
    lines = (json.dumps({"trace_id": f"{trace:032X}", "label": label}) + "\n" for trace, label in labels.items())
    (directory / "labels.jsonl").write_text("".join(lines))
    return directory, "--labels", directory / "labels.jsonl"


def write_config(directory, **evaluators):
    (directory / "config.yaml").write_text(yaml.safe_dump({"evaluators": evaluators}))
    return "--config", directory / "config.yaml"


def write_shipping_data(directory, count, seed):
    """A run fails if it ships by air. Only the arguments show that."""
    rng, payloads, labels = random.Random(seed), [], {}
    for trace in range(1, count + 1):
        method = rng.choice(["air freight", "road", "rail"])
        arguments = {"method": method, "city": rng.choice(["Oslo", "Lima", "Rome"])}
        payloads.append(request_of(spans_of(agent(tool("ship", arguments, "ok"), chat("It is shipped.")), trace=trace)))
        labels[trace] = "failed" if method == "air freight" else "succeeded"
    return write_data(directory, payloads, labels)


def test_evaluate_reports_each_source(tmp_path, run_command):
    loop = agent(*[tool("find", {"id": 1}, "none")] * 6, chat("Here it is."))
    payloads = [request_of(spans_of(loop, trace=1))]
    payloads += [build_refund_request(trace, FAULT_MARKER if trace in (2, 3, 5, 10) else "") for trace in range(2, 11)]
    labels = dict.fromkeys([1, 2, 3, 4], "failed") | dict.fromkeys([5, 6, 7, 8, 9, 99], "succeeded")
    data = write_data(tmp_path / "data", payloads, labels)

    with JudgeEndpoint() as endpoint:
        config = write_config(tmp_path, llm_judge=endpoint.options)
        exit_code, output, errors = run_command("evaluate", *data, *config, "--format", "json")

    report = json.loads(output)
    rates = {
        source: [figures[name] for name in ("recall", "false_alarm_rate", "precision")]
        for source, figures in {"overall": report["overall"], **report["by_source"]}.items()
    }
    assert exit_code == 0
    assert rates["overall"] == [0.75, 0.2, 0.75]
    assert rates["llm_judge"] == [0.5, 0.2, 2 / 3]
    assert rates["stuck_loop"] == [0.25, 0, 1]
    assert rates["runaway"] == [0, 0, None]
    assert report["overall"]["recall_interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)
    assert len(endpoint.requests) == 8, "neither the loop nor the unlabelled trace is judged"
    assert "1 of 10 labelled traces have no run" in errors
    assert "25.0% (4.6%-69.9%)" in run_command("evaluate", *data)[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "contains no label"),
        ('\n{"trace_id": "1", "label": "failed"}', "line 2: Expected `str` matching regex"),
        (f'{{"trace_id": "{1:032x}", "label": "bad"}}', "line 1: Invalid enum value 'bad'"),
        ("\n".join(f'{{"trace_id": "{1:032x}", "label": "{label}"}}' for label in ("failed", "succeeded")), "both"),
        (f'{{"trace_id": "{2:032x}", "label": "failed"}}', "none of the 1 labelled traces has a run"),
    ],
)
def test_invalid_labels_are_reported(tmp_path, run_command, content, message):
    data = write_data(tmp_path / "data", [build_refund_request(1)], {})
    data[-1].write_text(content)

    exit_code, output, errors = run_command("evaluate", *data)

    assert (exit_code, output) == (2, "")
    assert message in errors


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_labels_are_read_in_the_encodings_of_trace_files(tmp_path, run_command, encoding):
    data = write_data(tmp_path / "data", map(build_refund_request, (1, 2)), {1: "failed", 2: "succeeded"})
    data[-1].write_text(data[-1].read_text(), encoding, newline="\r\n")

    output = run_command("evaluate", *data, "--format", "json")[1]

    assert json.loads(output)["labels"] == {"failed": 1, "succeeded": 1}


def test_trained_classifier_learns_from_arguments(tmp_path, run_command):
    model_path = tmp_path / "model"
    training_data = write_shipping_data(tmp_path / "training", 120, seed=1)
    test_data = write_shipping_data(tmp_path / "test", 40, seed=2)

    exit_code, output, _ = run_command("train", *training_data, "--output", model_path, "--format", "json")
    config = write_config(tmp_path, trained_classifier={"model": str(model_path)})
    report = json.loads(run_command("evaluate", *test_data, *config, "--format", "json")[1])

    assert exit_code == 0
    assert json.loads(output)["cross_validation"]["false_alarm_rate"] <= 0.03
    assert (report["overall"]["recall"], report["overall"]["false_alarm_rate"]) == (1, 0)
    assert run_command("analyze", test_data[0], "--fail-on", "medium")[0] == 0
    assert run_command("analyze", test_data[0], *config, "--fail-on", "medium")[0] == 1


def test_train_refuses_too_few_labels(tmp_path, run_command):
    data = write_shipping_data(tmp_path / "data", 30, seed=1)

    exit_code, _, errors = run_command("train", *data, "--output", tmp_path / "model")

    assert exit_code == 2
    assert "at least 20 failed and 20 succeeded traces" in errors
    assert not (tmp_path / "model").exists()


def test_invalid_model_file_is_a_config_error(tmp_path, run_command):
    (tmp_path / "model").write_text("weights")

    exit_code, _, errors = run_command(
        "validate", *write_config(tmp_path, trained_classifier={"model": str(tmp_path / "model")})
    )

    assert exit_code == 2
    assert "evaluators.trained_classifier.model" in errors
    assert "is not a model file" in errors
