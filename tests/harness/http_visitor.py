"""A visitor without a browser, who speaks Gradio's HTTP protocol as the page and the API's clients do."""

import json
import secrets
import time
from contextlib import contextmanager

import httpx


class HttpVisitor:
    def __init__(self, url, address="127.0.0.1", headers=None):
        """`address` is the loopback address to connect from."""
        transport = httpx.HTTPTransport(local_address=address)
        self._http = httpx.Client(base_url=f"{url}gradio_api/", timeout=600, headers=headers, transport=transport)
        config = self._http.get(f"{url}config").json()
        self._panels = {
            component["props"]["html_template"].split('"')[3]: component["id"]
            for component in config["components"]
            if component["type"] == "html"
        }
        self._functions = {event["api_name"]: event["id"] for event in config["dependencies"]}
        self._actions = {
            panel: event["id"]
            for event in config["dependencies"]
            for panel, trigger in event["targets"]
            if trigger == "act"
        }
        self.new_session()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.close()

    def new_session(self):
        self._session = {"session_hash": secrets.token_hex(6)}

    def _post(self, path, **body):
        return self._http.post(path, json=body | self._session).raise_for_status()

    @contextmanager
    def _queued(self, function, **body):
        """The job's messages. Leaving the block before the last one is closing the tab."""
        event = self._post("queue/join", fn_index=function, **body).json()["event_id"]
        self._job = {"fn_index": function, "event_id": event}

        def messages(stream):
            for line in stream.iter_lines():
                if line.startswith("data:") and (message := json.loads(line[5:])).get("event_id") == event:
                    yield message
                    if message["msg"] == "process_completed":
                        return

        with self._http.stream("GET", "queue/data", params=self._session) as stream:
            yield messages(stream)

    def asking(self, name, request):
        return self._queued(self._functions[name], data=[request])

    @contextmanager
    def acting(self, tab, action, state, **more):
        """A press of one of the page's buttons. Gives each frame, or its difference from the last, as JSON text."""
        event = {"state": state, "action": action, "ticket": secrets.token_hex(8), **more}
        with self._queued(self._actions[self._panels[tab]], data=[], event_data=event) as messages:
            yield (json.dumps(message["output"]) for message in messages if "output" in message)

    def stop(self):
        self._post("cancel", **self._job)

    def call(self, name, request):
        with self.asking(name, request) as messages:
            *_, last = messages
        if not last["success"]:
            raise RuntimeError(f"/{name}: {last['output']['error']}")
        return last["output"]["data"][0]

    def ask(self, tab, function, payload):
        reply = self._post("component_server", component_id=self._panels[tab], fn_name=function, data=payload)
        return json.loads(reply.json())

    def open(self, tab, state):
        """What the page does as a tab is first shown. Returns the finished drawing."""
        with self.acting(tab, "restore", state, opening=True) as frames:
            *_, last = frames
        ending = json.loads(json.loads(last)["data"][0])
        if "notice" in ending:
            raise RuntimeError(ending["notice"])
        return self.ask(tab, "draw", {"state": state | ending["changes"]})["view"]

    def draw(self, tab, state):
        """What a click on the page sends. Returns its seconds, and whether the result was still there."""
        began = time.perf_counter()
        reply = self._post("component_server", component_id=self._panels[tab], fn_name="draw", data={"state": state})
        seconds = time.perf_counter() - began
        if "view" not in json.loads(reply.json()):
            raise RuntimeError(reply.text)
        return seconds, "has expired" not in reply.text

    def upload(self, name, content):
        return {"path": self._http.post("upload", files={"files": (name, content)}).raise_for_status().json()[0]}
