"""Marks in a field's type that say what it names, and so whether it means anything on another server."""

from enum import Enum, auto


class Role(Enum):
    RESULT = auto()  # the id of a stored result, which can be computed again
    VISIT = auto()  # it is of use during this visit only
    LOG = auto()  # the id of a log: the visitor's own, or one that comes with the app
    MODEL = auto()  # a language model's name
    ADAPTERS = auto()  # an adapter's id, or a list of objects that each have one as their `id`
    MEDIA = auto()  # a list of pictures' ids
    RECIPE = auto()  # a request that gives a result again, and is void without its model and its pictures
    TOKENS = auto()  # token ids of the model that a field beside it names
