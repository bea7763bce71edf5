"""The settings that a running service cannot change."""

from dataclasses import asdict

from collector.config.model import Config
from collector.config.receiver import GrpcOptions


def list_restart_settings(running: Config, loaded: Config) -> list[str]:
    """Return the keys whose change from `running` to `loaded` needs a restart."""
    before, after = _get_fixed_settings(running), _get_fixed_settings(loaded)
    changed_keys = [key for key in before | after if before.get(key) != after.get(key)]
    # A pipeline is drained at shutdown; removed by a reload, it would strand its held spans and its backlog.
    removed_keys = [f"service.pipelines.{name}" for name in running.pipelines if name not in loaded.pipelines]
    return changed_keys + removed_keys


def _get_fixed_settings(config: Config) -> dict[str, object]:
    settings = {f"service.storage.{key}": value for key, value in asdict(config.service.storage).items()}
    settings["service.telemetry.endpoint"] = config.service.telemetry.endpoint
    for receiver_id, receiver in config.receivers.items():
        for protocol, listener in receiver.protocols.get_listeners().items():
            prefix = f"receivers.{receiver_id}.protocols.{protocol}"
            settings[f"{prefix}.endpoint"] = listener.endpoint
            if listener.tls:
                settings[f"{prefix}.tls"] = True
                if listener.tls.client_ca_file:
                    settings[f"{prefix}.tls.client_ca_file"] = True
            if isinstance(listener, GrpcOptions):
                settings[f"{prefix}.max_recv_msg_size_mib"] = listener.max_recv_msg_size_mib
    return settings
