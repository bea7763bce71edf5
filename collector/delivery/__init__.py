"""Delivery of a batch to an exporter: retries, splitting and the stores of deferred and rejected requests."""
