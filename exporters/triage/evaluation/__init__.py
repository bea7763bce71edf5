"""Runs the configured evaluators on stored runs, from the store's durable queue."""
