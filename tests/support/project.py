"""The files that the project ships."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def load_manifests(path):
    """The objects in a Kubernetes file, by kind."""
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all((ROOT / path).read_text())}


def read_config_text(path):
    """The text of spantriage's config, which a Kubernetes file holds in its ConfigMap."""
    text = (ROOT / path).read_text()
    return load_manifests(path)["ConfigMap"]["data"]["config.yaml"] if "kind: ConfigMap" in text else text
