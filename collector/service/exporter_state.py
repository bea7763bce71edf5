"""Moves the stored state of an exporter to its new id when the config renames it.

A rename is the removal of one exporter and the addition of a compatible one in the same config change. The manifest
lists the exporters of the previous config, so that an exporter that is added later inherits nothing.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec

from collector.config import Component, Config
from collector.config.components import get_component_type
from collector.service.storage import CURSOR_SUFFIX, Storage, encode_file_name
from collector.support.files import replace_file, sync_directory

log = logging.getLogger(__name__)

_MANIFEST_NAME = "exporters.json"

type _Manifest = dict[str, str]
"""The digest of each exporter's destination by id, in config order. The digest is empty if it is unknown."""


def prepare_exporter_state(storage: Storage, config: Config) -> None:
    """Call before the directory of a new exporter is created, while no removed exporter runs. Raises `OSError`."""
    manifest = {component.id: _hash_destination(component) for component in config.exporters.values()}
    previous_manifest = _read_manifest(storage.directory)
    removed = {exporter_id: digest for exporter_id, digest in previous_manifest.items() if exporter_id not in manifest}
    added = [
        component
        for component in config.exporters.values()
        if not (storage.directory / "exporters" / encode_file_name(component.id)).exists()
    ]
    for old_id, new_id in _match_renames(removed, added):
        _move_state(storage.directory, encode_file_name(old_id), encode_file_name(new_id))
        log.info("exporter %s is renamed to %s, which keeps its backlog and stored data", old_id, new_id)
    if manifest != previous_manifest:
        # A full disk must not prevent start-up, since the exporters are what frees space.
        with suppress(OSError):
            replace_file(storage.directory / _MANIFEST_NAME, msgspec.json.encode(manifest), fsync=storage.fsync)


def _hash_destination(component: Component) -> str:
    destination = component.options.get_destination()
    return destination and hashlib.sha256(destination.encode(errors="replace")).hexdigest()


def _read_manifest(directory: Path) -> _Manifest:
    """Without a valid manifest, the previous exporters are those that have a cursor."""
    try:
        return msgspec.json.decode((directory / _MANIFEST_NAME).read_bytes(), type=dict[str, str])
    except FileNotFoundError, msgspec.DecodeError, UnicodeError:
        return {unquote(path.stem): "" for path in sorted(directory.glob(f"pipelines/*/*{CURSOR_SUFFIX}"))}


def _match_renames(removed: _Manifest, added: list[Component]) -> Iterator[tuple[str, str]]:
    """Match by destination first. The rest match in config order, if a type has as many removals as additions."""

    def list_compatible_ids(component: Component) -> list[str]:
        types = component.factory.compatible_types | {get_component_type(component.id)}
        return [old_id for old_id in removed if get_component_type(old_id) in types]

    unmatched = []
    for component in added:
        digest = _hash_destination(component)
        if old_id := next((old_id for old_id in list_compatible_ids(component) if digest == removed[old_id] != ""), ""):
            del removed[old_id]
            yield old_id, component.id
        else:
            unmatched.append(component)
    new_ids_by_old_ids: dict[tuple[str, ...], list[str]] = {}
    for component in unmatched:
        new_ids_by_old_ids.setdefault(tuple(list_compatible_ids(component)), []).append(component.id)
    for old_ids, new_ids in new_ids_by_old_ids.items():
        if len(old_ids) == len(new_ids):
            yield from zip(old_ids, new_ids, strict=True)
        elif old_ids:
            log.warning(
                "removed exporters (%s) and added ones (%s) do not match one to one, so no state is moved. To keep an"
                " exporter's state, rename it in a config change of its own",
                *(", ".join(old_ids), ", ".join(new_ids)),
            )


def _move_state(directory: Path, old_name: str, new_name: str) -> None:
    """The exporter's directory moves last, so a move that a crash interrupts is completed at the next start."""
    moves = [
        *((path, f"{old_name}{CURSOR_SUFFIX}", f"{new_name}{CURSOR_SUFFIX}") for path in directory.glob("pipelines/*")),
        (directory / "rejected", old_name, new_name),
        (directory / "exporters", old_name, new_name),
    ]
    for parent, source_name, target_name in moves:
        if (parent / source_name).exists() and not (parent / target_name).exists():
            (parent / source_name).rename(parent / target_name)
            sync_directory(parent)
