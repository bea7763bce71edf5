"""Reports the facts that each service's spans omit, the impact on detectors, and the remediation."""
