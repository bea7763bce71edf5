"""`spantriage demo`."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from collector.commands.run import load_run_config, run_service
from collector.config import Config
from collector.demo import generate_traffic
from collector.demo.terminal import skip_history


def main(arguments: Namespace) -> int:
    if arguments.config:
        return run_service(partial(load_run_config, arguments), generate_traffic)
    # Keep the sample runs out of the storage directory of `spantriage run`.
    with TemporaryDirectory(prefix="spantriage-demo-") as storage_directory:
        # The backdated runs are for the console, and would flood a backend or a webhook.
        traffic = partial(generate_traffic, with_history=not (arguments.forward or arguments.webhook))
        return run_service(partial(_load_default_config, arguments, Path(storage_directory)), traffic)


def _load_default_config(arguments: Namespace, storage_directory: Path) -> Config:
    config = load_run_config(arguments)
    storage = replace(config.service.storage, directory=storage_directory)
    exporters = config.exporters | {"debug": skip_history(config.exporters["debug"])}
    return replace(config, exporters=exporters, service=replace(config.service, storage=storage))
