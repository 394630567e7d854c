"""Answers the `spaces` package as ZeroGPU's scheduler would, and counts what it is asked."""

import base64
import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qs, urlparse

import psutil

_PING_SECONDS = 0.1


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        scheduler, address = self.server.scheduler, urlparse(self.path)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        if address.path != "/schedule":
            scheduler.note(address.path, query)
            return self._answer(200, {})
        if scheduler.quota_spent:
            return self._answer(429, {"left": 0, "wait": 3600})
        if not scheduler.accepts(query.get("token")):
            return self._answer(401, {})
        if scheduler.calls_left == 0:
            return self._answer(429, {"left": 100, "wait": 0})  # no wait is how `spaces` knows this limit
        scheduler.asked += 1
        if scheduler.free.acquire(blocking=False):
            return self._answer(200, scheduler.grant(query))
        with suppress(ConnectionError):  # the caller has left the queue
            return self._queue(scheduler, query)

    def _queue(self, scheduler, query):
        self._begin(200, "text/event-stream")
        while not scheduler.free.acquire(timeout=_PING_SECONDS):
            self.wfile.write(b"event: failed\n\n" if scheduler.queue_fails else b"event: ping\n\n")
        threading.Event().wait(_PING_SECONDS)  # `spaces` takes each chunk for one event
        self.wfile.write(f"event: succeeded\ndata: {json.dumps(scheduler.grant(query))}\n\n".encode())

    def _answer(self, status, body):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _begin(self, status, kind):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()

    def log_message(self, *_):
        pass


class Scheduler:
    def __init__(self, gpus=1000):
        self.free = threading.Semaphore(gpus)  # a call waits for one in the queue
        self.durations = []  # the seconds requested by each call that was granted
        self.released = self.asked = 0
        self.quota_spent = self.queue_fails = False
        self.calls_left = None  # of the visitor's day; None for no limit
        self.calls_per_token = None  # after so many a token has expired; None for never
        self.expired = 0  # calls that were refused for that
        self._uses = Counter()
        self._tokens = count()
        self._worker = None
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.scheduler = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def scheduled(self):
        return len(self.durations)

    def environment(self, scratch):
        return {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{self._server.server_port}",
            # The real packing step deletes weight files that match this pattern.
            "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(scratch / "nothing" / "*"),
            "ZEROGPU_OFFLOAD_DIR": str(scratch / "offload"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def sign(self, visitor):
        """Gives each of a browser's events a new token, as the Hub's page does."""

        def with_token(route):
            claims = base64.urlsafe_b64encode(json.dumps({"number": next(self._tokens)}).encode()).decode()
            route.continue_(headers=route.request.headers | {"x-ip-token": f"head.{claims}.signature"})

        visitor.context.route("**/queue/join*", with_token)
        return visitor

    def accepts(self, token):
        """A token ages by its calls, so that no test depends on time."""
        with self._lock:
            is_fresh = self.calls_per_token is None or self._uses[token] < self.calls_per_token
            self.expired += not is_fresh
            return is_fresh

    def grant(self, query):
        with self._lock:
            self._uses[query.get("token")] += 1
            if self.calls_left is not None:
                self.calls_left -= 1
            self.durations.append(int(query["durationSeconds"]))
            return {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": str(self.scheduled)}

    def note(self, path, query):
        with self._lock:
            if path == "/allow":
                self._worker = psutil.Process(int(query["pid"]))
            if path == "/release":
                self.released += 1
                self.free.release()

    def time_out(self):
        """End the latest call's worker, as happens when its duration is over."""
        self._worker.kill()
