"""What the soak's visitors do, and what they meet."""

import io
import random
import secrets
import time
from collections.abc import Callable
from typing import Any

import httpx
from PIL import Image

from tests.harness.http_visitor import HttpVisitor
from tokenglass.runtime.base.config import RECORDED_ADAPTER
from tokenglass.ui.viewer.recordings import FOLDER

_SEEDS = 3
_QUESTION = "What is 12 times 3?"
_CAPITALS = {"clean": "France's capital is", "corrupt": "Italy's capital is", "right": " Paris", "wrong": " Rome"}
_ENDLESS = {"mode": "raw", "text": "1, 2, 3, 4, 5,", "temperature": 0, "max_new_tokens": 2000}
_KINDS = (
    "chat",
    "page",
    "page",
    "rollouts",
    "train",
    "inspect",
    "inspect",
    "preview",
    "stop",
    "closed",
    "upload",
    "causes",
    "changes",
    "train_set",
    "logs",
    "sft",
    "tools",
    "edges",
    "circuit",
    "steering",
    "post",
)
_SEEDED = ("chat", "tools", "rollouts", "train", "causes", "edges", "changes", "train_set", "sft")
_CLICKS = 6


def _unused() -> str:
    """A value that plays no part in a result, and keeps it out of the cache."""
    return secrets.token_hex(8)


def _seeded(caller: Any, kind: str, seed: int) -> Any:
    if kind in ("chat", "tools"):
        asked = {"text": _QUESTION, "seed": seed, "max_new_tokens": 8, "stop": [_unused()]}
        # Its text, since a step that is shared rounds the probabilities otherwise.
        return caller.call("chat", asked | {"tools": ["calculator"] if kind == "tools" else []})["text"]
    if kind == "edges":
        edges = [{"source": f"m{seed}", "reader": "logits"}]
        return caller.call("patch_edges", {"pairs": [_CAPITALS], "edges": edges})["value"]
    if kind == "causes":
        pair = {"clean": f"After {seed} comes", "right": " one", "wrong": " two"}
        return caller.call("patch", {"pairs": [pair], "kind": "zero", "method": "gradient"})["effect"]
    if kind == "changes":
        asked = {"text": f"What is {seed} + 4?", "adapter": RECORDED_ADAPTER, "max_new_tokens": 4}
        return caller.call("changes", asked)["js"]
    if kind in ("train_set", "sft"):
        sizes = {"steps": 1, "prompts_per_step": 2, "group_size": 2, "max_new_tokens": 6, "held_out": 0, "seed": seed}
        method = {"algorithm": "sft", "on_answers": True} if kind == "sft" else {}
        set_id = caller.call("import_set", {"task": "sums"})["set_id"]
        return caller.call("train_set", sizes | method | {"set_id": set_id})["history"]
    group = {"prefix": _QUESTION, "seed": seed, "group_size": 3, "max_new_tokens": 6}
    if kind == "rollouts":
        return caller.call("rollouts", group | {"answer": _unused()})["rollouts"]
    request = group | {"answer": "12", "reward_rule": "contains"}
    first = caller.call("train", request | {"steps": 2})
    if first["finish_reason"] != "time":
        return first["history"]
    # A CPU in the GPU's place can use up the budget in one step. Going on must give the same second step.
    return first["history"] + caller.call("train", request | {"steps": 1, "adapter": first["adapter"]})["history"]


class Crowd:
    def __init__(self, url: str) -> None:
        self.errors: list[str] = []
        self.clicks: list[float] = []
        self.matches: list[bool] = []
        self.waits: list[tuple[float, bool]] = []  # seconds before a reply began, and whether the page said why
        self.actions = self.expired = self.large_runs = 0
        self._url = url
        with HttpVisitor(url) as caller:
            self._alone = {(kind, seed): _seeded(caller, kind, seed) for kind in _SEEDED for seed in range(_SEEDS)}

    def visit(self, number: int, deadline: float) -> None:
        time.sleep(number / 2)
        self._keep_doing(self._something, number, f"127.0.1.{number + 1}", deadline)

    def hog(self, number: int, deadline: float) -> None:
        """One of several connections from one address, with a new session for every large job."""
        self._keep_doing(self._something_large, number, "127.0.2.1", deadline)

    def _keep_doing(self, act: Callable[[Any, random.Random], None], seed: int, address: str, deadline: float) -> None:
        choose = random.Random(seed)
        with HttpVisitor(self._url, address) as caller:
            while time.monotonic() < deadline:
                try:
                    act(caller, choose)
                    self.actions += 1
                except (RuntimeError, httpx.HTTPError) as error:
                    self.errors.append(repr(error))
                time.sleep(choose.uniform(1, 4))

    def _something_large(self, caller: Any, choose: random.Random) -> None:
        caller.new_session()
        if choose.random() < 0.2:
            caller.call("train", {"prefix": _QUESTION, "answer": "36", "steps": 200, "seconds": 25})
        else:
            caller.call("analyze", {"mode": "raw", "text": _unused() + " a" * 600})
            self.large_runs += 1

    def _something(self, caller: Any, choose: random.Random) -> None:
        kind = choose.choice(_KINDS)
        if kind in ("stop", "closed"):
            _leave_early(caller, stop=kind == "stop")
        elif kind == "page":
            self._send_a_message(caller)
        elif kind == "upload":
            image = io.BytesIO()
            Image.effect_noise((200, 200), 50).save(image, "PNG")
            caller.call("upload_image", {"file": caller.upload("noise.png", image.getvalue())})
        elif kind == "inspect":
            run_id = caller.call("analyze", {"text": f"Count on from {choose.random()}."})["run_id"]
            for _ in range(_CLICKS):
                selection = {name: choose.randrange(9) for name in ("layer", "head", "query")}
                self._click(caller, "attention", {"run_id": run_id, **selection})
        elif kind == "circuit":
            caller.call("find_circuit", {"pairs": [_CAPITALS], "edges": choose.randrange(5, 10)})
        elif kind == "steering":
            sides = {"positive": [f"What a joy, {choose.random()}!"], "negative": ["What a pity."]}
            caller.call("steering_vector", sides | {"layer": 12, "pooling": "mean"})
        elif kind == "post":
            _write_a_post(caller)
        elif kind == "logs":
            log = caller.upload("trl.zip", (FOLDER / "trl.zip").read_bytes())
            log_id = caller.call("upload_log", {"files": [log]})["log_id"]
            rescored = caller.call("rescore", {"log_id": log_id, "reward": [{"rule": "regex", "pattern": "capital"}]})
            state: dict[str, Any] = {"log_id": rescored["log_id"]}
            for _ in range(_CLICKS // 2):
                self._click(caller, "logs", state | {"view": {"step": choose.randrange(1, 15)}})
                self._click(caller, "changes", {"is_recorded": True, "position": choose.randrange(8)})
        elif kind == "preview":
            request = {"prefix": _QUESTION, "max_new_tokens": 8, "seed": choose.randrange(9999)}
            state = {"group_id": caller.call("rollouts", request)["group_id"], "rewards": {"0": 1}}
            for _ in range(_CLICKS):
                self._click(caller, choose.choice(["grpo", "ppo"]), state | {"settings": {"drift": choose.random()}})
        else:
            seed = choose.randrange(_SEEDS)
            caller.new_session()  # to which no cache answers
            self.matches.append(_seeded(caller, kind, seed) == self._alone[kind, seed])

    def _send_a_message(self, caller: Any) -> None:
        began = time.monotonic()
        waited = None
        was_informed = False
        with caller.acting("chat", "run", {"draft": _QUESTION, "form": {"max_new_tokens": 8}}) as frames:
            for frame in frames:
                if "alert" in frame:
                    raise RuntimeError(frame)
                was_informed = was_informed or " in line" in frame or "Waiting for a GPU" in frame
                if waited is None and any(sign in frame for sign in ("Reading the prompt", "Writing", "done")):
                    waited = time.monotonic() - began
        if waited is None:
            raise RuntimeError("The page's action ended without a last frame.")
        self.waits.append((waited, was_informed))

    def _click(self, caller: Any, tab: str, state: dict[str, Any]) -> None:
        seconds, found = caller.draw(tab, state)
        if found:
            self.clicks.append(seconds)
        else:
            self.expired += 1
        time.sleep(1)


def _write_a_post(caller: Any) -> None:
    card = {"tab": "changes", "card": "tokens", "state": {"is_recorded": True}}
    with caller.acting("bar", "write_post", {}, args={"cards": [card]}) as frames:
        if not any("tokenglass.html" in frame for frame in frames):
            raise RuntimeError("The post ended without its file.")


def _leave_early(caller: Any, stop: bool) -> None:
    with caller.asking("chat", _ENDLESS | {"stop": [_unused()]}) as messages:
        if not any(message["msg"] == "process_generating" for message in messages):
            raise RuntimeError("/chat ended before its first snapshot.")
        if stop:
            caller.stop()
    caller.new_session()
