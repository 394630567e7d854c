"""Uploaded images and videos, reduced to upright RGB frames."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import read_bytes

_IMAGE_SIDE = 1024
_FRAME_SIDE = 512
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# Containers only: a playlist format would make FFmpeg open other files and addresses.
_VIDEO_OPTIONS = {"format_whitelist": "mov,mp4,matroska,webm,avi,ogg", "protocol_whitelist": "none"}
_MOST_DECODED_PIXELS = 4e9


@dataclass(frozen=True)
class Media:
    frames: tuple[np.ndarray, ...]  # each [height, width, 3]; one for an image


def read_image(path: Path) -> Media:
    return Media((decode_image(read_bytes(path, in_force().limits.image_mb, "image")),))


def decode_image(data: bytes, most_megapixels: float | None = None) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
        with opened:
            _check_pixels(*opened.size, most_megapixels)
            opened.draft(None, (_IMAGE_SIDE, _IMAGE_SIDE))
            return _flatten(ImageOps.exif_transpose(opened), _IMAGE_SIDE)
    except Image.DecompressionBombError as error:
        size = summary(error).partition(" exceeds")[0]
        raise Refusal(f"{size} is beyond the limit of {in_force().limits.image_megapixels:g} megapixels.") from None
    except Image.UnidentifiedImageError:
        raise Refusal(f"The file is not an image in one of these formats: {', '.join(_IMAGE_FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise Refusal(f"The image is damaged: {summary(error)}.") from None


def read_video(path: Path, count: int) -> Media:
    """Up to `count` frames, from the middles of equal stretches of the video."""
    data = read_bytes(path, in_force().limits.video_mb, "video")
    options = _VIDEO_OPTIONS | {"max_pixels": str(int(in_force().limits.image_megapixels * 1e6))}
    try:
        # Packets are counted without decoding, since a header's frame count and duration may be absent or false.
        with av.open(io.BytesIO(data), "r", options=options) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise Refusal("The file has no video stream that can be decoded.")
            stream = container.streams.video[0]
            times = [float((packet.pts or 0) * packet.time_base) for packet in container.demux(stream) if packet.size]
            _check_video(times, stream.codec_context.width, stream.codec_context.height)
        wanted = {int((index + 0.5) * len(times) / count) for index in range(count)}
        with av.open(io.BytesIO(data), "r", options=options) as container:
            frames = []
            for number, frame in enumerate(container.decode(video=0)):
                _check_pixels(frame.width, frame.height)
                if number in wanted:
                    frames.append(_flatten(frame.to_image().rotate(frame.rotation, expand=True), _FRAME_SIDE))
    except UnicodeDecodeError:
        raise Refusal("The video's metadata is damaged. Save it again.") from None
    except av.FFmpegError as error:
        raise Refusal(f"The file is not a readable MP4, MOV, WebM, MKV or AVI video: {error.strerror}.") from None
    if not frames:
        raise Refusal("The video has no frames.")
    return Media(tuple(frames))


def _check_video(times: list[float], width: int, height: int) -> None:
    _check_pixels(width, height)
    seconds = max(times, default=0) - min(times, default=0)
    if seconds > in_force().limits.video_seconds:
        raise Refusal(f"The video lasts {seconds:,.0f} seconds; the limit is {in_force().limits.video_seconds:g}.")
    if len(times) * width * height > _MOST_DECODED_PIXELS:
        raise Refusal(
            f"The video unpacks to {len(times) * width * height / 1e6:,.0f} megapixels; the limit is "
            f"{_MOST_DECODED_PIXELS / 1e6:,.0f}. Shorten it or scale it down."
        )


def _check_pixels(width: int, height: int, most: float | None = None) -> None:
    most = most or in_force().limits.image_megapixels
    if width * height > most * 1e6:
        raise Refusal(f"The picture has {width * height / 1e6:,.1f} megapixels; the limit is {most:g}.")


def _flatten(image: Image.Image, side: int) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((side, side))
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image if image.mode == "RGBA" else None)
    return np.asarray(white)
