"""Answers the `spaces` package as ZeroGPU's scheduler would, and counts what it is asked."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse


class Scheduler:
    def __init__(self, gpus=1000):
        self.free = threading.Semaphore(gpus)  # a call waits for one, as it would in the real queue
        self.durations = []  # the seconds requested by each call that was granted
        self.released = self.asked = 0
        self.quota_spent = False
        self._lock = threading.Lock()
        scheduler = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                address = urlparse(self.path)
                status, body = scheduler._answer(address.path, parse_qs(address.query))
                data = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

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

    def _answer(self, path, query):
        if path == "/schedule" and not self.quota_spent:
            self.asked += 1
            self.free.acquire()
        with self._lock:
            if path == "/release":
                self.released += 1
                self.free.release()
            if path != "/schedule":
                return 200, {}
            if self.quota_spent:
                return 429, {"left": 0, "wait": 3600}
            self.durations.append(int(query["durationSeconds"][0]))
            return 200, {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": str(self.scheduled)}
