import re

import pytest
import yaml

from collector.cli import main
from collector.config import load_config
from tests.support.project import ROOT, load_manifests, read_config_text

BACKENDS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("examples/backends/*.yaml"))
WORKLOADS = {"deploy/kubernetes/sidecar.yaml": "Deployment", "deploy/fleet/replicas.yaml": "StatefulSet"}
CONFIGS = ["config.example.yaml", "deploy/config.yaml", "deploy/compose/config.yaml", *WORKLOADS, *BACKENDS]


@pytest.fixture
def write_config(tmp_path, set_variables):
    def write_config_file(path):
        text = read_config_text(path)
        set_variables(text)
        (tmp_path / "config.yaml").write_text(text)
        return tmp_path / "config.yaml"

    return write_config_file


@pytest.mark.parametrize("path", CONFIGS)
def test_config_is_valid_without_warnings(write_config, capsys, path):
    file = write_config(path)

    assert main(["validate", "--config", str(file)]) == 0
    assert capsys.readouterr() == (f"{file} is valid\n", "")


@pytest.mark.parametrize("path", CONFIGS)
def test_the_store_receives_log_records(write_config, path):
    assert "triage" in load_config(write_config(path)).pipelines["logs"].exporters


@pytest.mark.parametrize(("path", "kind"), WORKLOADS.items())
def test_pod_spec_matches_its_config(write_config, path, kind):
    service = load_config(write_config(path)).service
    pod = load_manifests(path)[kind]["spec"]["template"]["spec"]
    (container,) = [spec for spec in pod["containers"] + pod.get("initContainers", []) if spec["name"] == "spantriage"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    probes = [container[f"{name}Probe"]["httpGet"] for name in ("startup", "readiness", "liveness")]

    assert pod["terminationGracePeriodSeconds"] > service.shutdown_timeout
    assert {ports[probe["port"]] for probe in probes} == {service.telemetry.endpoint.port}
    assert service.storage.directory.is_relative_to(mounts["spantriage-storage"])


def test_fleet_collector_lists_each_replica():
    replicas = load_manifests("deploy/fleet/replicas.yaml")["StatefulSet"]
    balancer = yaml.safe_load((ROOT / "deploy/fleet/collector.yaml").read_text())["exporters"]["load_balancing"]
    name, service = replicas["metadata"]["name"], replicas["spec"]["serviceName"]

    assert balancer["resolver"]["static"]["hostnames"] == [
        f"{name}-{index}.{service}:4317" for index in range(replicas["spec"]["replicas"])
    ]


def test_no_shipped_config_has_a_default_secret():
    default_secret = re.compile(r"\$\{env:\w*(?:TOKEN|KEY|SECRET|PASSWORD|AUTH|SLACK)\w*:-[^}]+\}")
    paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *(ROOT / path for path in CONFIGS)]

    assert default_secret.search("${env:ONCALL_TOKEN:-change-me}")
    assert [(path.name, match) for path in paths for match in default_secret.findall(path.read_text())] == []
