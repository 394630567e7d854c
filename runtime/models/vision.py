"""Images as a model's processor sees them: their tokens, their pixels, and which patch each token stands for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.models.anatomy import setting
from tokenglass.runtime.models.model import Model

_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    tokens: int
    grid: tuple[int, int] | None  # rows and columns of tokens over the whole image, where the layout is known


def image_token_id(model: Model) -> int:
    return setting(model.config, "image_token_id", "image_token_index")


def encode_with_images(
    model: Model, text: str, images: Sequence[np.ndarray]
) -> tuple[tuple[int, ...], tuple[Picture, ...]]:
    ids = _process(model, text, images)["input_ids"][0].tolist()
    return tuple(ids), tuple(_measure(model, image) for image in images)


def picture_inputs(model: Model, ids: Tensor, pictures: Sequence[Picture]) -> dict[str, Tensor]:
    """The vision arguments for one row of ids, which need not be the ids that the processor made."""
    batch = _process(model, _placeholder(model) * len(pictures), [picture.pixels for picture in pictures])
    inputs = {name: value for name, value in batch.items() if name not in ("input_ids", "attention_mask")}
    return inputs | {name: (ids == image_token_id(model)).long() for name in _TOKEN_TYPES if name in batch}


def _placeholder(model: Model) -> str:
    return str(model.processor.image_token)


def _process(model: Model, text: str, images: Sequence[np.ndarray]) -> Any:
    # Tiling would multiply the tokens and the time by up to 17, and lay each patch over the image twice.
    whole = {"do_image_splitting": False} if hasattr(model.processor.image_processor, "do_image_splitting") else {}
    try:
        return model.processor(
            text=[text],
            images=[[Image.fromarray(image) for image in images]],
            add_special_tokens=False,
            return_tensors="pt",
            **whole,
        )
    except ValueError as error:
        raise Refusal(f"the model's processor refused the images: {summary(error)}", field="media") from None


def _measure(model: Model, image: np.ndarray) -> Picture:
    batch = _process(model, _placeholder(model), [image])
    tokens = int((batch["input_ids"] == image_token_id(model)).sum())
    if "image_grid_thw" in batch:
        rows, columns = batch["image_grid_thw"][0, 1:].tolist()
    elif "image_position_ids" in batch:
        columns, rows = (batch["image_position_ids"][0].amax(dim=0) + 1).tolist()
    elif getattr(model.processor.image_processor, "do_center_crop", False):
        return Picture(image, tokens, None)
    else:
        rows, columns = batch["pixel_values"].shape[-2:]
    # Each token pools a square of patches, so the grid of tokens has the patches' proportions.
    pooling = math.sqrt(rows * columns / max(tokens, 1))
    grid = round(rows / pooling), round(columns / pooling)
    return Picture(image, tokens, grid if math.prod(grid) == tokens else None)
