"""Trains and evaluates the answer classifiers. Not part of the installed package."""
