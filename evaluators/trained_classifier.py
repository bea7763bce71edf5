"""Flags the runs that resemble those a team labelled as failed, with a model from `spantriage train`."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from collector.evaluation.run_features import extract_run_features
from collector.evaluator import Evaluation, Evaluator, EvaluatorOptions
from collector.options import ConfigError
from collector.support.text_model import LinearModel, ModelFormatError
from collector.transcript import Transcript


@dataclass(frozen=True, kw_only=True)
class TrainedClassifierOptions(EvaluatorOptions):
    model: Path
    loaded_model: LinearModel = field(init=False, repr=False)
    """Part of the options, so that `validate` checks the file and a reload detects a new one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            object.__setattr__(self, "loaded_model", LinearModel.read_file(self.model))
        except OSError as error:
            raise ConfigError("model", f"cannot read {self.model}: {error.strerror}") from None
        except ModelFormatError as error:
            raise ConfigError("model", str(error)) from None


class TrainedClassifier(Evaluator):
    Options = TrainedClassifierOptions
    options: TrainedClassifierOptions

    def accepts_transcript(self, transcript: Transcript) -> bool:
        return bool(transcript.steps)

    async def evaluate(self, transcript: Transcript) -> Evaluation | None:
        model = self.options.loaded_model
        score = model.compute_score(await asyncio.to_thread(extract_run_features, transcript))
        if score <= model.threshold:
            return None
        return Evaluation(
            title="The run resembles the runs labelled as failed",
            signals=["trained_model"],
            reason=f"The score {score:.2f} exceeds the threshold {model.threshold:.2f}.",
        )
