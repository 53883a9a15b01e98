"""gunicorn with threads, for keep-alive. SIGTERM stops it gracefully, and SIGALRM ends it at once."""

import time

from gunicorn.app.base import BaseApplication
from instance import NAME, PORT, begin


def app(environ, start_response):
    environ["wsgi.input"].read()
    time.sleep(begin(environ["QUERY_STRING"].removeprefix("id=")))
    start_response("200 OK", [("Content-Length", str(len(NAME)))])
    return [NAME.encode()]


class Gunicorn(BaseApplication):
    def load_config(self):
        self.cfg.set("bind", f"127.0.0.1:{PORT}")
        self.cfg.set("threads", 8)

    def load(self):
        return app


Gunicorn().run()
