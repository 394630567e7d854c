"""The app in a process of its own, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness import forked

ROOT = Path(__file__).resolve().parents[2]
SMOL, GPT2, VLM = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "HuggingFaceTB/SmolVLM-256M-Instruct"
UNCACHED = ["-m", "tests.harness.uncached"]
ZEROGPU = ["-m", "tests.harness.zerogpu"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.05)
    return result


class Server:
    forks = False  # the tests turn it on; a benchmark measures a real start

    def __init__(
        self, models=(SMOL,), *, config="", scheduler=None, python=None, command=None, cwd=ROOT, **environment
    ):
        """`python` is the arguments for Python, which may be a fork. A `command` always starts from nothing."""
        self._scratch = tempfile.TemporaryDirectory()
        self.folder, self.port = Path(self._scratch.name), free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        (self.folder / "config.toml").write_text(config)
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("TOKENGLASS")} | {
            "TOKENGLASS_MODELS": ",".join(models),
            "TOKENGLASS_CONFIG": str(self.folder / "config.toml"),
            "TOKENGLASS_WORK": "",
            "TOKENGLASS_LENSES": "",
            "GRADIO_SERVER_NAME": "127.0.0.1",
            "GRADIO_SERVER_PORT": str(self.port),
            "GRADIO_TEMP_DIR": str(self.folder / "uploads"),
            **(scheduler.environment(self.folder) if scheduler else {}),
            **environment,
        }
        self._python = python or (ZEROGPU if scheduler else ["app.py"])
        self._command = command or (None if self.forks else [sys.executable, *self._python])
        self._cwd = cwd

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._scratch.cleanup()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        self.listen()
        try:
            self.client = self.new_client()
        except BaseException:
            self.stop()
            raise

    def listen(self):
        """Returns the moment that the port is open."""
        with (self.folder / "log").open("a") as log:
            if self._command:
                child = subprocess.Popen(self._command, cwd=self._cwd, env=self._environment, stdout=log, stderr=log)
                self._poll = child.poll
            else:
                child = forked.start(self._python, self._cwd, self._environment, log.name)
                self._poll = lambda: child.exitcode
        self.process = psutil.Process(child.pid)
        try:
            wait_until(self._listening, 600)
        except BaseException:
            self.stop()
            raise

    def _listening(self):
        assert self._poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self._poll() is None:
            for process in [*self.process.children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_until(lambda: self._poll() is not None)
        if hasattr(self, "client"):
            self.client.close()

    def new_client(self):
        from gradio_client import Client  # here, so that `make gpu-check` needs no Gradio

        return Client(self.url, verbose=False, analytics_enabled=False)

    def call(self, name, /, **request):
        return self.client.predict(request, api_name=f"/{name}")
