"""A link and a saved view give back every input of every tab, and nothing that belongs to one visit."""

import json
import random

import pytest

from tests.harness.server import SMOL
from tokenglass.runtime.base.config import RECORDED_ADAPTER
from tokenglass.runtime.base.roles import Role
from tokenglass.ui.framework.portable import places
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.sharing import links, saved_views
from tokenglass.ui.tabs.registry import TABS

SECRET = "0123456789abcdef"


def off_default(schema, definitions, draw):
    """A value of a JSON schema that differs from its default in every field."""
    if "$ref" in schema:
        return off_default(definitions[schema["$ref"].rpartition("/")[2]], definitions, draw)
    default = schema.get("default")
    branches = schema.get("anyOf", schema.get("oneOf", []))
    if options := [one for one in branches if one.get("type") != "null" and one.get("const", ...) != default]:
        return off_default(draw.choice(options) | {"default": default}, definitions, draw)
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return draw.choice([choice for choice in choices if choice != default] or choices)
    match schema.get("type"):
        case "object" if "properties" in schema:
            return {name: off_default(field, definitions, draw) for name, field in schema["properties"].items()}
        case "object":
            patterns = schema.get("patternProperties", {}).items()
            return {"1:2" if ":" in key else "1": off_default(value, definitions, draw) for key, value in patterns}
        case "array":
            return [off_default(schema["items"], definitions, draw) for _ in range(schema.get("minItems", 1))]
        case "boolean":
            return not default
        case "integer":
            return draw.choice([number for number in (2, 3, 4) if number != default])
        case "number":
            return draw.choice([number for number in (0.375, 0.625, 0.125) if number != default])
    return draw.choice(["é <b>", "model", "steer\n2"])


def filled(kind, seed):
    """Results stay as they open, but for a conversation and the ids, which are the visitor's secrets."""
    schema = kind.model_json_schema()
    data = off_default(schema, schema["$defs"], random.Random(seed))
    for role, value in {Role.MODEL: SMOL, Role.RESULT: SECRET, Role.LOG: SECRET, Role.MEDIA: []}.items():
        for place in places(kind, data, role):
            place.holder[place.name] = value
    for place in places(kind, data, Role.ADAPTERS):
        uses = [use | {"id": RECORDED_ADAPTER} for use in place.value] if isinstance(place.value, list) else None
        place.holder[place.name] = uses or RECORDED_ADAPTER
    private = {place.name for role in (Role.RESULT, Role.LOG) for place in places(kind, data, role)}
    left_out = {*kind.owners.results, "shelf", "is_recorded"} - {"turns", *private}
    data = {name: value for name, value in data.items() if name not in left_out}
    state, problems = salvage(kind, data | {"open": dict.fromkeys(kind.owners.folds, True)})
    assert not problems
    return state


def inputs_of(state):
    data = state.model_dump()
    for role in (Role.RESULT, Role.LOG, Role.VISIT):
        for place in places(type(state), data, role):
            place.clear()
    return data


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tab", TABS)
def test_every_input_comes_back(tab, seed):
    state = filled(TABS[tab].state, seed)
    expected, usual = inputs_of(state), inputs_of(TABS[tab].state())
    untouched = {name for name in expected if expected[name] == usual[name]}
    assert untouched <= {*state.owners.results, "media", "is_recorded"} | (set() if state.owners.folds else {"open"})

    link = links.read(links.write(tab, state.model_copy(deep=True))[0])
    saved = saved_views.write(tab, state.model_copy(deep=True))
    _, from_the_file, problems = saved_views.read_content(saved)
    assert (link.problems, problems) == ([], [])
    assert inputs_of(link.state) == expected
    assert inputs_of(from_the_file) == expected
    assert SECRET not in json.dumps([link.state.model_dump(), saved.decode()])


@pytest.mark.parametrize("tab", TABS)
def test_every_id_in_a_state_has_a_role(tab):
    """So that a new field cannot put a private id into a link by oversight."""
    for name, field in TABS[tab].state.model_fields.items():
        assert not name.endswith("_id") or any(isinstance(note, Role) for note in field.metadata), name
