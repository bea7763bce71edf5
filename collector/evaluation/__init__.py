"""Runs evaluators, and measures detectors and evaluators against labels."""
