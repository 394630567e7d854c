"""What the browser holds for the top bar."""

from ui.tab import State


class BarState(State):
    typed_model: str = ""
    typed_adapter: str = ""
    alpha: float | None = None
