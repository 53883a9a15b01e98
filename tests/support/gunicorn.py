"""An app under real gunicorn, whose sync workers take one request at a time."""

import sys
from pathlib import Path


def gunicorn_command(bind, *options):
    root = Path(__file__).parents[2]
    usual = ["--chdir", root, "--bind", bind, "--no-control-socket"]
    return [sys.executable, "-m", "gunicorn", *usual, *options, "tests.support.gunicorn:app"]


def app(environ, start_response):
    """Logs each request. A POST occupies its worker until the whole body has come."""
    print("request", environ["REQUEST_METHOD"], environ["PATH_INFO"], flush=True)
    environ["wsgi.input"].read()
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
