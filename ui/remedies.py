"""The buttons that a refusal brings: each is one way to go on."""

from typing import Any

from runtime.catalogue import catalogue
from runtime.errors import Remedy
from runtime.views import blocks
from runtime.views.blocks import Block
from ui.tab import Form, Tab


def remedies(tab: Tab[Any], remedy: Remedy | None, action: str, args: Form) -> list[Block]:
    again, same_args = (action, args) if action in tab.repeatable else ("run", None)
    buttons = []
    if remedy == "spend":
        buttons.append(blocks.button("Compute it", "restore", style="primary"))
    if remedy in ("cpu", "spend") and (free := catalogue().quota_free()):
        label = f"Go on with {blocks.short_name(free.spec.id)}, which costs no quota"
        buttons.append(
            blocks.button(label, again, args=same_args, assign={"bar.model": free.spec.id, "bar.adapters": []})
        )
    if remedy == "raw":
        buttons.append(blocks.button("Use raw mode", again, args=same_args, assign={"form.mode": "raw"}))
    if remedy == "rerun":
        buttons.append(blocks.button("Run it again", "restore"))
    if remedy == "trim" and "trim" in tab.actions:
        buttons.append(blocks.button("Drop the oldest turns", "trim"))
    return buttons
