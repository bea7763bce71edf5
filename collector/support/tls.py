"""TLS options with the Collector's key names, and their conversion to `ssl` contexts and gRPC credentials."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
lazy import ssl

lazy import grpc

from collector.errors import UserError
from collector.options import ConfigError

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
_CLIENT_AUTH_TRUST = bytes.fromhex("300c300a06082b06010505070302")
"""The DER trust settings that `openssl x509 -addtrust clientAuth` appends to a certificate."""


@dataclass(frozen=True, kw_only=True)
class _TlsOptions:
    cert_file: Path | None = None
    key_file: Path | None = None
    min_version: Literal["1.2", "1.3"] = "1.2"

    def __post_init__(self) -> None:
        if self.cert_file and not self.key_file:
            raise ConfigError("key_file", "is required with cert_file")
        if self.key_file and not self.cert_file:
            raise ConfigError("cert_file", "is required with key_file")

    def _configure_context(self, context: ssl.SSLContext) -> ssl.SSLContext:
        context.minimum_version = ssl.TLSVersion.TLSv1_3 if self.min_version == "1.3" else ssl.TLSVersion.TLSv1_2
        if self.cert_file and self.key_file:
            _read_pem_file(self.cert_file)
            _read_pem_file(self.key_file)
            try:
                # Without a password, OpenSSL would prompt for one on the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except ssl.SSLError:
                raise UserError(
                    f"{self.cert_file} and {self.key_file} are not a PEM certificate and its unencrypted key"
                ) from None
        return context


@dataclass(frozen=True, kw_only=True)
class ClientTls(_TlsOptions):
    insecure: bool | None = None
    """Disables TLS, unless `ca_file` is set. None if the key is absent, which differs from an explicit false."""
    insecure_skip_verify: bool = False
    """Uses TLS without verifying the server's certificate."""
    ca_file: Path | None = None
    """The CA certificates to trust instead of the system's."""
    server_name_override: str | None = None

    @property
    def requests_tls(self) -> bool:
        """Whether the section asks for TLS explicitly."""
        return self.ca_file is not None if self.insecure else self != ClientTls()


@dataclass(frozen=True, kw_only=True)
class ServerTls(_TlsOptions):
    client_ca_file: Path | None = None
    """Enables mutual TLS: a client needs a certificate issued by one of these CAs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cert_file:
            raise ConfigError("cert_file", "is required; omit the tls section to listen without TLS")

    def check_grpc_support(self) -> None:
        """Reject settings that grpcio does not support. Call it from `__post_init__` of the parent options."""
        if self.min_version != "1.2":
            raise ConfigError(("tls", "min_version"), "gRPC always allows TLS 1.2; use OTLP/HTTP to require 1.3")


def create_client_context(tls: ClientTls) -> ssl.SSLContext:
    """Create the context for `https` URLs. The caller passes `server_name_override` with each request."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.insecure_skip_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif tls.ca_file:
        _load_ca_file(context, tls.ca_file)
    else:
        context.load_default_certs()
    return tls._configure_context(context)


def create_server_context(tls: ServerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if tls.client_ca_file:
        context.verify_mode = ssl.CERT_REQUIRED
        _load_ca_file(context, tls.client_ca_file)
    return tls._configure_context(context)


def create_grpc_certificate_config(tls: ServerTls) -> grpc.ServerCertificateConfiguration:
    create_server_context(tls)  # grpcio would report an invalid file as a bind failure.
    key_pair = (_read_pem_file(tls.key_file) or b"", _read_pem_file(tls.cert_file) or b"")
    client_authorities = _read_pem_file(tls.client_ca_file)
    return grpc.ssl_server_certificate_configuration(
        [key_pair], client_authorities and _PEM_CERTIFICATE.sub(_mark_as_trusted, client_authorities)
    )


def _mark_as_trusted(certificate: re.Match[bytes]) -> bytes:
    """grpcio has no partial-chain option: it anchors a chain at an intermediate CA only if that has trust settings."""
    content = base64.encodebytes(base64.b64decode(certificate[1]) + _CLIENT_AUTH_TRUST)
    return b"-----BEGIN TRUSTED CERTIFICATE-----\n%s-----END TRUSTED CERTIFICATE-----" % content


def _load_ca_file(context: ssl.SSLContext, ca_file: Path) -> None:
    _read_pem_file(ca_file)
    # As in Go, every certificate in the file is a trust anchor, including an intermediate CA.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(ca_file)
    except ssl.SSLError:
        raise UserError(f"{ca_file} contains no PEM certificate") from None


def _read_pem_file(path: Path | None) -> bytes | None:
    """Also called before `ssl` opens a file, because its errors do not include the path."""
    if path is None:
        return None
    if "-----BEGIN" in str(path):
        raise UserError("a TLS option contains PEM text; expected a file path")
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read the TLS file {path}: {error.strerror}") from None
