"""The kinds of block that a page is made of. assets/web/types.js describes the same to the browser.

A `field` is a dotted path into the tab's state, and an `assign` sets such fields.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

Assign = Mapping[str, Any]
ButtonStyle = Literal["primary", "quiet", "chip", "tool"]
ControlKind = Literal["text", "textarea", "number", "slider", "check", "select"]
Command = Literal["undo", "redo", "download", "share", "copy", "save", "post", "dismiss", "go", "edges"]
Mend = Literal["quota_free", "drop_expired"]

_SERVERS_OWN = ("about", "numbers")


@dataclass(frozen=True)
class About:
    """What a figure says of itself where it stands alone, in an embed or a download. The tab adds prompt and model."""

    name: str  # in links, so it never changes: small letters and hyphens, and no other figure of its card has it
    subject: str  # what is shown, with the selection. It is the title unless the author gives one.
    method: str  # how the numbers were made, and from how many samples
    scale: str  # what colours, bands and marks mean
    top: float | None = None  # the value of a full shade, for the key of a coloured text or grid


@dataclass(frozen=True)
class Block:
    _: KW_ONLY
    about: About | None = None  # makes it a figure, which can be embedded or downloaded alone

    def as_json(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None and name not in _SERVERS_OWN}
        return {"type": type(self).__name__.lower()} | given


@dataclass(frozen=True)
class Box(Block):
    style: str
    children: Sequence[Block]
    name: str | None = None  # tells it from its neighbours as they come and go
    follow: bool | None = None  # stay scrolled to the end as it grows
    card: str | None = None  # its name in a link, if it can be shown alone


@dataclass(frozen=True)
class Fold(Block):
    field: str
    title: str
    children: Sequence[Block]


@dataclass(frozen=True)
class Menu(Block):
    label: str
    children: Sequence[Block]


@dataclass(frozen=True)
class Prose(Block):
    """Formatted text. A node is a text, or a list of a tag, its attributes and its nodes."""

    nodes: Sequence[Any]
    style: str = "message"


@dataclass(frozen=True)
class Player(Block):
    """A run to play. ui/viewer/player_card.py makes its frames."""

    frames: Sequence[Mapping[str, Any]]
    measure: str  # what the reward is of
    levels: Sequence[tuple[float, str]]  # of the reward's axis, from the lowest
    plays: bool = False  # by itself, once it is seen; otherwise it rests on its last frame


@dataclass(frozen=True)
class Slot(Block):
    """A place for one of the tab's hints, which follow the drafts and are drawn without the rest."""

    name: str


@dataclass(frozen=True)
class Text(Block):
    text: str
    style: str = "plain"


@dataclass(frozen=True)
class Link(Block):
    label: str
    url: str


@dataclass(frozen=True)
class Button(Block):
    """Sets `assign`, and then runs an action on the server or a command in the browser."""

    label: str
    action: str | None = None
    args: Mapping[str, Any] | None = None
    assign: Assign | None = None
    command: Command | None = None
    mend: Mend | None = None  # done on the server before the action
    style: ButtonStyle | None = None
    pressed: bool | None = None
    disabled: bool | None = None
    hint: str | None = None
    reveals: str | None = None  # the card to scroll to


@dataclass(frozen=True)
class Upload(Block):
    label: str
    action: str
    accept: str
    limit: float  # megabytes
    args: Mapping[str, Any] | None = None
    folder: bool | None = None  # it opens the dialog for a folder
    skip: str | None = None  # a pattern for the paths inside a folder that are not sent


@dataclass(frozen=True)
class Tick(Block):
    """Has the tab drawn again every so often, while it shows."""

    seconds: float


@dataclass(frozen=True)
class Control(Block):
    kind: ControlKind
    field: str
    label: str
    bare: bool | None = None  # the label is for screen readers only
    hint: str | None = None
    placeholder: str | None = None
    fallback: Any = None  # shown while the field is null, or the control is disabled
    disabled: bool | None = None
    min: float | None = None
    max: float | None = None
    step: float | Literal["any"] | None = None
    maxlength: int | None = None
    rows: int | None = None
    options: Sequence[tuple[Any, str]] | None = None
    assign: Assign | None = None  # set together with the field
    submit: str | None = None  # the action for Enter
    on_change: str | None = None  # the action for any change


@dataclass(frozen=True)
class Strip(Block):
    """Tokens to click. A click sets `field` to the token's position."""

    name: str
    labels: Sequence[str]
    marks: Sequence[str]
    shades: Sequence[int] | None = None
    field: str | None = None
    selected: int | None = None
    assign: Assign | None = None
    tinted: bool | None = None  # coloured by the marks
    arcs: Sequence[tuple[int, float]] | None = None  # from the selected token to these, each with its share
    numbers: Mapping[str, Sequence[float]] | None = None  # behind the shades, by name; only for a download


@dataclass(frozen=True)
class Chip(Block):
    label: str
    shade: int
    assign: Assign | None = None
    hint: str | None = None


@dataclass(frozen=True)
class Meter(Block):
    fraction: float
    label: str
    signed: bool | None = None  # the fraction runs from -1 to 1, and the bar from the middle


@dataclass(frozen=True)
class Table(Block):
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Block]]
    selected: int | None = None


@dataclass(frozen=True)
class Picture(Block):
    source: str
    label: str
    overlay: Sequence[Sequence[int]] | None = None


@dataclass(frozen=True)
class Pick(Block):
    """What a click on a figure does: it sets fields, or sends the point's `x` and `y` to an action."""

    x: str | None = None
    y: str | None = None
    rows: Sequence[int] | None = None  # the value of `y` for each row
    custom: Sequence[str] | None = None  # the fields for a point's `customdata`
    action: str | None = None
    assign: Assign | None = None  # what else it sets


@dataclass(frozen=True)
class Zoom(Block):
    field: str  # takes the dragged range: left, right, top, bottom
    assign: Assign | None = None


@dataclass(frozen=True)
class Figure(Block):
    name: str
    data: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any]
    pick: Pick | None = None
    zoom: Zoom | None = None
    sketch: Mapping[str, Any] | None = None  # it as drawn without Plotly, where the browser asks for that


@dataclass(frozen=True)
class Heads(Block):
    heads: Sequence[tuple[int, int]]
    selected: tuple[int, int | str]
    ablated: Sequence[int]
    sprite: str | None = None
    values: Sequence[str] | None = None
    shades: Sequence[int] | None = None
    name: str | None = None
    numbers: Sequence[float] | None = None  # unrounded; only for a download
    field: str | None = None  # a click sets `layer` and `head` in this, or else in the state itself


@dataclass(frozen=True)
class Mark:
    """One SVG element. Its attributes suit a file on white; on the page, its styles follow the theme."""

    tag: Literal["rect", "text", "path"]
    style: str
    attributes: Mapping[str, str | float]
    text: str = ""


@dataclass(frozen=True)
class GraphNode:
    id: str
    about: str
    x: float  # with `y`, for the arrow keys
    y: float
    marks: Sequence[Mark]


@dataclass(frozen=True)
class GraphEdge:
    id: str
    about: str
    source: str
    target: str
    line: Mark


@dataclass(frozen=True)
class KeyEntry:
    marks: Sequence[Mark]  # within 30 by 14 pixels
    words: str


@dataclass(frozen=True)
class Graph(Block):
    """Laid out on the server. Where there is less room than `width`, it narrows and keeps its height."""

    name: str
    width: float
    height: float
    ground: Sequence[Mark]
    edges: Sequence[GraphEdge]
    nodes: Sequence[GraphNode]
    key: Sequence[KeyEntry]
    node_field: str  # a click on a node sets this to its id, or back to null
    edge_field: str  # a click on an edge adds its id to this list, or takes it out
    numbers: Sequence[Sequence[object]]  # a table with its header; only for a download
