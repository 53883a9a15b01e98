import pytest

from agent.config.consul_variables import consul_file_problems, read_endpoint


@pytest.mark.parametrize(
    ("address", "ssl", "meaning"),
    [
        ("", "", "http://127.0.0.1:8500"),
        ("", "1", "https://127.0.0.1:8500"),
        (' "consul:8500" ', "False", "http://consul:8500"),
        (":8501", "TRUE", "https://127.0.0.1:8501"),
        ("consul.example", "", "http://consul.example:80"),
        ("HTTPS://consul.example/", "false", "https://consul.example:443"),
        ("http://consul:8501", "true", "https://consul:8501"),
        ("[::1]:8500", "", "http://[::1]:8500"),
        ("https://gateway:8443/consul", "", "https://gateway:8443/consul"),
        ("unix:///run/consul.sock", "", "unix:///run/consul.sock"),
    ],
)
def test_an_address_means_what_it_does_to_consuls_cli(address, ssl, meaning):
    endpoint, problems = read_endpoint({"CONSUL_HTTP_ADDR": address, "CONSUL_HTTP_SSL": ssl})
    assert (str(endpoint), problems) == (meaning, [])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            ("CONSUL_HTTP_ADDR", address)
            for address in (
                *("8500", "::1:8500", "[::1", "a:0", "a:65536", "a:x", "a b:1", "a..b:1", "ftp://a:1"),
                *("http://", "unix://", "http://me:s3cret@a:1", "a:1?token=s3cret", "a:1/b c"),
            )
        ),
        ("CONSUL_HTTP_SSL_VERIFY", "perhaps"),
        ("CONSUL_HTTP_TOKEN", "s3cret\nmore"),
        ("CONSUL_HTTP_TOKEN_FILE", "/no/such/file"),
        ("CONSUL_HTTP_TOKEN_FILE", __file__),
        ("CONSUL_CACERT", __file__),
        ("CONSUL_CAPATH", "/no/such/folder"),
        ("CONSUL_CLIENT_KEY", __file__),
    ],
)
def test_a_bad_value_is_named_with_an_example_and_without_secrets(name, value):
    endpoint, problems = read_endpoint({"CONSUL_HTTP_SSL": "true", name: value})
    (problem,) = [*problems, *consul_file_problems(endpoint)]
    assert problem.startswith(name.replace("KEY", "CERT"))
    assert "Example" in problem
    assert "s3cret" not in problem


@pytest.mark.parametrize(("content", "token"), [("\ufefffrom-file\r\n", "from-file"), ("\n", "s3cret")])
def test_the_token_file_wins_unless_it_is_empty(tmp_path, content, token):
    (file := tmp_path / "token").write_text(content)
    secrets = {"CONSUL_HTTP_TOKEN": "s3cret", "CONSUL_HTTP_AUTH": "me:s3cret"}
    endpoint, _ = read_endpoint(secrets | {"CONSUL_HTTP_TOKEN_FILE": str(file)})
    assert endpoint.read_token() == token
    assert "s3cret" not in repr(endpoint)
