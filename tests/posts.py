"""Reads an interactive file as docs/formats.md describes it."""

import base64
import gzip
import json
import re


def data_of(content):
    return json.loads(gzip.decompress(base64.b64decode(re.search(rb'id="post">([^<]*)', content)[1])))


def rows_of(table):
    ranks = [0] * len(table["shapes"])
    places = [[0] * len(columns) for columns in table["steps"]]

    def filled(shape, indices):
        if isinstance(shape, str):
            return table["pools"][shape][next(indices)]
        if isinstance(shape, list):
            return [filled(part, indices) for part in shape]
        return {key: filled(part, indices) for key, part in shape.items()}

    for shape in table["shape_of"]:
        for at, steps in enumerate(table["steps"][shape]):
            places[shape][at] += steps[ranks[shape]] if ranks[shape] < len(steps) else 0
        ranks[shape] += 1
        yield filled(table["shapes"][shape], iter(places[shape]))


def views_of(card):
    """Each selection, with all of its fields, and its drawing."""
    selections = (card["start"] | selection for selection in rows_of(card["selections"]))
    return list(zip(selections, rows_of(card["drawings"]), strict=True))
