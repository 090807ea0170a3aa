"""The daemon's own key and certificate, for OPC UA and TLS alike."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pidnn.errors import PidnnError, UsageError
from pidnn.gateway.access.folder import changing
from pidnn.interface.files import write_private

KEY_FILE = "server.pem"  # the key and the certificate in one file, so that they always match
PUBLIC_FILES = {"certificate.pem": Encoding.PEM, "certificate.der": Encoding.DER}
LIFETIME = timedelta(days=3650)
LARGEST_CERTIFICATE = 1 << 16  # bytes


@dataclass(frozen=True)
class Identity:
    path: Path
    key: rsa.RSAPrivateKey
    certificate: x509.Certificate

    @property
    def der(self) -> bytes:
        return self.certificate.public_bytes(Encoding.DER)

    @property
    def names(self) -> list[x509.GeneralName]:
        lists = (extension.value for extension in self.certificate.extensions)
        return [name for it in lists if isinstance(it, x509.SubjectAlternativeName) for name in it]

    @property
    def application_uri(self) -> str:
        uris = (it.value for it in self.names if isinstance(it, x509.UniformResourceIdentifier))
        return next(uris, _own_uri())


def _own_uri() -> str:
    return f"urn:{socket.gethostname()}:pidnn"


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        ascii_name = host.encode("idna").decode()
    if not ascii_name.replace(".", "").replace("-", "").replace("_", "").isalnum():
        raise ValueError(host)
    return x509.DNSName(ascii_name)


def self_signed(
    common_name: str, names: Iterable[x509.GeneralName]
) -> tuple[rsa.RSAPrivateKey, x509.Certificate]:
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])])
    now, public = datetime.now(UTC), key.public_key()
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=True,
        data_encipherment=True,
        key_agreement=False,
        key_cert_sign=True,  # OPC UA asks for it in a self-signed certificate
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    draft = (
        x509.CertificateBuilder(subject, subject, public, x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
    )
    return key, draft.sign(key, hashes.SHA256())


def _load(path: Path) -> Identity:
    path.chmod(0o600)  # a copy or a restored backup may have lost it
    content = path.read_bytes()
    try:
        key = load_pem_private_key(content, None)
        certificate = x509.load_pem_x509_certificate(content)
        if isinstance(key, rsa.RSAPrivateKey) and key.public_key() == certificate.public_key():
            return Identity(path, key, certificate)
    except (ValueError, TypeError):
        pass
    raise PidnnError(
        f"{path} must hold an RSA key with no passphrase, and its certificate; "
        "delete it to have new ones made"
    )


def own_identity(state_dir: Path, hosts: Iterable[str] = (), renew: bool = False) -> Identity:
    """The one on disk. A new one is made if there is none, or if it lacks one of `hosts`."""
    try:
        wanted = [_general_name(host) for host in hosts]
    except ValueError:
        raise UsageError("--name takes a host's name or an address, with no port") from None
    with changing(state_dir) as folder:
        path = folder / KEY_FILE
        identity = _load(path) if path.exists() else None
        if identity and identity.certificate.issuer != identity.certificate.subject:
            if renew or not set(wanted) <= set(identity.names):
                raise PidnnError(f"{path} was issued by others: ask them for a new one")
        elif identity is None or renew or not set(wanted) <= set(identity.names):
            usual = [x509.UniformResourceIdentifier(_own_uri())] + [
                _general_name(it) for it in (socket.gethostname(), "localhost", "127.0.0.1", "::1")
            ]
            names = dict.fromkeys([*(identity.names if identity else usual), *wanted])
            identity = Identity(path, *self_signed(f"pidnn@{socket.gethostname()}", names))
            key = identity.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            write_private(path, key + identity.certificate.public_bytes(Encoding.PEM))
        for name, encoding in PUBLIC_FILES.items():
            content = identity.certificate.public_bytes(encoding)
            if not (folder / name).exists() or (folder / name).read_bytes() != content:
                write_private(folder / name, content)
        return identity


def in_date(der: bytes) -> bool:
    certificate = x509.load_der_x509_certificate(der)
    return certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc


def read_certificate(path: Path) -> bytes:
    """A client's certificate in PEM or DER, as DER."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_CERTIFICATE)
        pem = b"-----BEGIN" in content
        load = x509.load_pem_x509_certificate if pem else x509.load_der_x509_certificate
        der = load(content).public_bytes(Encoding.DER)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"{path} is not a certificate in PEM or DER") from None
    if not in_date(der):
        raise UsageError(f"{path} has expired, or is not valid yet")
    return der
