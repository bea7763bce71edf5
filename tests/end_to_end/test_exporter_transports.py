"""The OTLP exporters against the sidecar's own receivers."""

import pytest
import trustme

from collector.exporter import RetryLater
from exporters.otlp import OtlpGrpcExporter, OtlpHttpExporter
from exporters.otlp.compression import HTTP_COMPRESSORS
from tests.support.backends import GrpcBackend
from tests.support.exporting import build_span_batch, start_exporter
from tests.support.sidecar import Sidecar, build_grpc_exporter_config


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("transports")


@pytest.fixture(scope="module")
def tls_options(directory):
    """The `tls` sections for certificates from two intermediate CAs of one root. Only the first CA is trusted."""
    root = trustme.CA()
    trusted_ca, sibling_ca = root.create_child_ca(), root.create_child_ca()
    trusted_ca.cert_pem.write_to_path(directory / "ca.pem")
    options = {}
    for name, authority in {"trusted": trusted_ca, "sibling": sibling_ca}.items():
        path = directory / f"{name}.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        options[name] = {"cert_file": str(path), "key_file": str(path), "ca_file": str(directory / "ca.pem")}
    return options


@pytest.fixture(scope="module")
def backend():
    with GrpcBackend() as backend:
        yield backend


@pytest.fixture(scope="module")
def urls(directory, tls_options, backend):
    tls = dict(tls_options["trusted"])
    tls["client_ca_file"] = tls.pop("ca_file")
    receivers = {"otlp": {"protocols": {"grpc": {"tls": tls}, "http": {"tls": tls}}}}
    with Sidecar(directory, {"otlp": build_grpc_exporter_config(backend)}, receivers=receivers) as sidecar:
        yield {
            OtlpGrpcExporter: f"https://{sidecar.grpc_endpoint}",
            OtlpHttpExporter: f"https://{sidecar.http_endpoint}",
        }


async def export_span(exporter_class, urls, directory, name, **options):
    async with start_exporter(exporter_class, directory, endpoint=urls[exporter_class], **options) as exporter:
        await exporter.export(build_span_batch((name, 200_000)))


def wait_for_span(backend, name):
    backend.wait_for(lambda: name in [span.name for span in backend.list_spans()])


@pytest.mark.parametrize("exporter_class", [OtlpGrpcExporter, OtlpHttpExporter])
async def test_mutual_tls_trusts_an_intermediate_ca_and_not_its_sibling(
    urls, tls_options, backend, tmp_path, exporter_class
):
    with pytest.raises(RetryLater):
        await export_span(exporter_class, urls, tmp_path, "untrusted", tls=tls_options["sibling"])
    await export_span(exporter_class, urls, tmp_path, exporter_class.__name__, tls=tls_options["trusted"])

    wait_for_span(backend, exporter_class.__name__)


@pytest.mark.parametrize("compression", HTTP_COMPRESSORS)
async def test_each_http_compression_is_decoded(urls, tls_options, backend, tmp_path, compression):
    await export_span(
        OtlpHttpExporter, urls, tmp_path, compression, compression=compression, tls=tls_options["trusted"]
    )

    wait_for_span(backend, compression)
