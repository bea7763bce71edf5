"""The built-in evaluators. The collector finds them through the entry-point group `spantriage.evaluators`."""
