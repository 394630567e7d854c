"""Somebody's site, on another origin."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

_HEAD = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def post(folder, body):
    """Gives the address of a page with one column of text."""
    style = "max-width: 700px; margin: 0 auto; font: 17px/1.5 serif; color-scheme: light dark"
    (folder / "post.html").write_text(f'<!doctype html>{_HEAD}<body style="{style}">{body}', encoding="utf-8")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield f"http://localhost:{site.server_port}/post.html"
        finally:
            site.shutdown()
