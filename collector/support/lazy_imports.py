"""Keeps a process from loading the modules that it does not use. The import mode is global: call on one thread."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module

_LIBRARY_PACKAGES = ("aiohttp", "rapidfuzz", "rapidfuzz.distance")
"""Each `__init__` only re-exports names. That of aiohttp would load the client and the CA certificates, 5 MiB."""
_SERVER_MODULES = ("aiohttp.web", "aiohttp.helpers", "aiohttp.http", "aiohttp.web_runner")
"""Each imports megabytes that a server may never use, such as an HTTP client or WebSockets."""
_SERVICE_MODULES = ("google.protobuf.descriptor_pool", "google.protobuf.internal.builder", "prometheus_client")
"""Likewise, for protobuf in pure Python and a WSGI server."""
_PROJECT_PACKAGES = ("collector", "evaluators", "exporters", "processors")


def defer_library_imports() -> None:
    """Import `_LIBRARY_PACKAGES` as if their own imports were `lazy`. Call before anything else imports them."""
    _import_with_lazy_dependencies(_LIBRARY_PACKAGES)


def defer_server_imports() -> None:
    """Likewise for `_SERVER_MODULES`, in a process that is about to serve HTTP."""
    _import_with_lazy_dependencies(_SERVER_MODULES)


def defer_service_imports() -> None:
    """Likewise for `_SERVICE_MODULES`, which the sidecar and its triage process both need."""
    _import_with_lazy_dependencies(_SERVICE_MODULES)


def defer_project_imports() -> AbstractContextManager[None]:
    """In this block, the built-in components load as if all their imports were `lazy`. Other plugins do not."""
    return _defer_imports(lambda importer: importer.partition(".")[0] in _PROJECT_PACKAGES)


def _import_with_lazy_dependencies(names: tuple[str, ...]) -> None:
    with _defer_imports(lambda importer: importer in names):
        for name in names:
            import_module(name)


@contextmanager
def _defer_imports(is_deferred: Callable[[str], bool]) -> Iterator[None]:
    mode, import_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, _name, _fromlist: is_deferred(importer or ""))
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)
