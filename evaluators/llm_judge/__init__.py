"""Asks a language model, behind an OpenAI-compatible endpoint, whether a run that the detectors passed failed."""

from evaluators.llm_judge.judge import LlmJudge

__all__ = ["LlmJudge"]
