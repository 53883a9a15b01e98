"""Certificate files as the settings find them."""

import codecs
from datetime import UTC, datetime

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent.base.certificate import validity
from agent.base.tls import TlsFiles
from agent.config.settings import SettingsError, load_settings

PORTS = {
    "DRAIN_LISTEN": "8080",
    "DRAIN_APP_ADDRESS": "3000",
    "DRAIN_PORTS__API__LISTEN": "8443",
    "DRAIN_PORTS__API__APP_ADDRESS": "3443",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    leaf = ca.issue_cert("localhost")
    cert, key = leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()
    old = ca.issue_cert("localhost", not_after=datetime(2020, 1, 1)).cert_chain_pems[0].bytes()
    contents = {
        "cert": cert,
        "key": key,
        "ca": ca.cert_pem.bytes(),
        "both": key + cert,
        "windows": codecs.BOM_UTF8 + (cert + key).replace(b"\n", b"\r\n"),
        "commented": b"".join(b"# " + line for line in old.splitlines(keepends=True)) + cert + key,
        "other-key": ca.issue_cert("other").private_key_pem.bytes(),
        "rsa-key": ca.issue_cert("other", key_type=trustme.KeyType.RSA).private_key_pem.bytes(),
        "encrypted": serialization.load_pem_private_key(key, None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"hush"),
        ),
        "empty": b"",
        "binary": bytes(range(256)),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    (folder / "folder").mkdir()
    return folder


def load(**variables):
    named = {"TLS_CERT": "cert", "TLS_KEY": "key"} | variables
    return load_settings(None, PORTS | {f"DRAIN_PORTS__API__{name}": text for name, text in named.items()})


def test_each_port_has_its_own_tls(folder, monkeypatch):
    monkeypatch.chdir(folder)
    main, api = load(TLS_CLIENT_CA="ca", TLS_ALPN="h2, http/1.1", APP_TLS="yes").all_ports
    assert (main.tls, main.tls_alpn, main.app_tls) == (None, None, False)
    assert (api.tls, api.tls_alpn, api.app_tls) == (TlsFiles("cert", "key", "ca"), ("h2", "http/1.1"), True)


@pytest.mark.parametrize("name", ["both", "windows", "commented"])
def test_one_file_may_hold_the_certificate_and_the_key(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    assert load(TLS_CERT=name, TLS_KEY=name).all_ports[1].tls == TlsFiles(name, name)
    assert validity(name) == validity("cert")


@pytest.mark.parametrize(
    ("variable", "file", "reason"),
    [
        ("TLS_CERT", "absent", "does not exist"),
        ("TLS_CERT", "folder", "cannot be read"),
        ("TLS_CERT", "binary", "no certificate in PEM form"),
        ("TLS_CERT", "empty", "no certificate in PEM form"),
        ("TLS_CERT", "key", "no certificate in PEM form"),
        ("TLS_KEY", "absent", "does not exist"),
        ("TLS_KEY", "folder", "cannot be read"),
        ("TLS_KEY", "cert", "no private key in PEM form"),
        ("TLS_KEY", "encrypted", "is encrypted"),
        ("TLS_KEY", "other-key", "does not belong"),
        ("TLS_KEY", "rsa-key", "does not belong"),
        ("TLS_CLIENT_CA", "absent", "does not exist"),
        ("TLS_CLIENT_CA", "binary", "no certificate in PEM form"),
    ],
)
def test_a_wrong_file_is_refused_by_its_variables_name(folder, monkeypatch, variable, file, reason):
    monkeypatch.chdir(folder)
    with pytest.raises(SettingsError) as refusal:
        load(**{variable: file})
    (problem,) = refusal.value.problems
    assert problem.startswith(f"DRAIN_PORTS__API__{variable}")
    assert reason in problem


@pytest.mark.parametrize("years", [(1999, 2049), (2026, 2050)], ids=["two digits", "four digits"])
def test_the_dates_are_those_of_the_first_certificate(tmp_path, years):
    start, end = (datetime(year, 3, 4, 5, 6, 7, tzinfo=UTC) for year in years)
    leaf = trustme.CA().issue_cert("localhost", not_before=start, not_after=end)
    leaf.private_key_and_cert_chain_pem.write_to_path(tmp_path / "chain")
    assert validity(tmp_path / "chain") == (start, end)


@pytest.mark.parametrize(
    ("chain", "years"),
    [
        pytest.param([("issuer", 2010, 2090)], (2020, 2040), id="an issuer that outlasts it"),
        pytest.param([("issuer", 2021, 2022)], (2021, 2022), id="an issuer that does not"),
        pytest.param([("issuer", 2010, 2022), ("issuer", 2022, 2090)], (2020, 2040), id="a renewed issuer"),
        pytest.param([("issuer", 2010, 2090), ("root", 2001, 2021)], (2020, 2040), id="an expired root"),
    ],
)
def test_a_certificate_is_valid_only_while_its_issuer_is(tmp_path, chain, years):
    key = ec.generate_private_key(ec.SECP256R1())

    def pem(name, first_year, last_year):
        issuer, subject = ("issuer" if name == "web" else "root"), name
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, subject))
        dates = (datetime(year, 1, 1) for year in (first_year, last_year))
        certificate = x509.CertificateBuilder(*names, key.public_key(), 1, *dates).sign(key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    (tmp_path / "chain").write_bytes(b"".join(pem(*each) for each in [("web", 2020, 2040), *chain]))
    assert tuple(date.year for date in validity(tmp_path / "chain")) == years
