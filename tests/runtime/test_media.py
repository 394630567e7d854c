"""Images and video, through the models' real processor classes."""

import io

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from tests import tiny
from tests.harness.server import VLM
from tests.helpers import Page, call, close, ids_of, refused, uploaded
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.service.services import services
from tokenglass.service.stored import get_media, get_run


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def upload(image, kind="PNG", **options):
    return call("upload_image", file=uploaded("picture", encoded(image, kind, **options)))["media"]


def shape(colour="red", size=(400, 200), box=(120, 20, 280, 180)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse(box, fill=colour)
    return image


def video(frames=20, rate=10):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=rate, width=64, height=48)
        for index in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), (10 * index,) * 3))))
        container.mux(stream.encode())
    return buffer.getvalue()


def asking(media, text="What colour is the circle?"):
    return [{"role": "user", "content": text, "media": media}]


def test_a_phone_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side: its left edge is the top
    (pixels,) = get_media(upload(shape(box=(0, 50, 100, 150)), "JPEG", exif=exif)).frames
    assert pixels.shape == (400, 200, 3)
    close(pixels[50, 100], [255, 0, 0], 8)


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", [255, 255, 255]),
        ("LA", (0, 128), "PNG", [127, 127, 127]),
        ("CMYK", (0, 255, 255, 0), "JPEG", [255, 0, 0]),
        ("L", 90, "PNG", [90, 90, 90]),
        ("I;16", 0x4000, "PNG", [64, 64, 64]),
    ],
)
def test_every_colour_mode_becomes_rgb_on_white(mode, colour, kind, expected):
    close(get_media(upload(Image.new(mode, (16, 16), colour), kind)).frames[0][8, 8], expected, 3)


def test_a_small_file_that_unpacks_to_a_huge_image_is_refused():
    for side in (8000, 14000):
        assert "50" in refused("upload_image", file=uploaded("a.png", encoded(Image.new("1", (side, side)))))


def test_a_video_becomes_evenly_spaced_frames(limit):
    found = call("upload_video", file=uploaded("clip.mp4", video()), frames=4)
    close([frame.mean() for frame in get_media(found["media"]).frames], [20, 70, 120, 170], 6)
    assert call("chat", model="gemma3", messages=asking([found["media"]]), max_new_tokens=2)["tokens"]
    limit(video_seconds=5)
    assert "lasts 19 seconds; the limit is 5" in refused("upload_video", file=uploaded("long.mp4", video(rate=1)))


def test_only_uploads_are_read(tmp_path):
    outside = tmp_path / "a.png"
    outside.write_bytes(encoded(shape()))
    climbing = uploaded("x", b"")["path"] + "/.." * 20 + str(outside)
    for path in (str(outside), climbing, "http://127.0.0.1:1/a.png"):
        assert "only an upload" in refused("upload_image", file={"path": path})
        assert "never read" in refused("chat", model="gemma3", messages=asking([path[-400:]]))
    playlist = f"ffconcat version 1.0\nfile '{outside}'\n".encode()
    assert "not a readable" in refused("upload_video", file=uploaded("a.mp4", playlist))


def test_a_text_model_says_that_it_cannot_see():
    call("load", model="qwen3_5")
    assert "llama cannot see images or video. qwen3_5 can" in refused("chat", messages=asking([upload(shape())]))


@pytest.mark.parametrize("family", tiny.MULTIMODAL)
@torch.no_grad()
def test_images_over_turns_equal_plain_transformers(family, folders):
    text_only = {"model": family, "text": "Hi", "temperature": 0, "max_new_tokens": 6}
    before = call("rollouts", model=family, prefix="Hi", max_new_tokens=4)["rollouts"]
    images = [shape(), shape("blue", (120, 300)), shape("green")]
    first, second, third = map(upload, images)
    messages = [*asking([first, second], "These"), {"role": "assistant", "content": "Yes"}, *asking([third], "And")]
    processor, model = transformers.AutoProcessor.from_pretrained(folders[family]), tiny.reference(folders[family])
    turns = [
        {
            "role": message["role"],
            "content": [
                *({"type": "image"} for _ in message.get("media", [])),
                {"type": "text", "text": message["content"]},
            ],
        }
        for message in messages
    ]
    text = processor.apply_chat_template(turns, add_generation_prompt=True)
    inputs = processor(text=[text], images=[images], add_special_tokens=False, return_tensors="pt")

    expected = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert ids_of(call("chat", **text_only | {"text": None, "messages": messages})) == expected.tolist()
    assert call("rollouts", model=family, prefix="Hi", max_new_tokens=4, answer="x")["rollouts"] == before

    run = call("analyze", model=family, messages=messages)
    assert ids_of(run) == inputs["input_ids"][0].tolist()
    softmax_layers = [layer["index"] for layer in run["layers"] if layer["kind"] != "linear"]
    for layer, eager in zip(softmax_layers, model(**inputs, output_attentions=True).attentions, strict=True):
        close(call("attention", run_id=run["run_id"], layer=layer, head=3)["rows"], eager[0, 3], 1e-4)
    assert len(call("continue", run_id=run["run_id"])["tokens"]) == len(run["tokens"]) + 1
    inside = ids_of(run).index(model.config.image_token_id) + 1
    assert "split an image" in refused("continue", run_id=run["run_id"], at=inside)
    vision = {part["name"]: part for part in call("trace", model=family, messages=messages, backward=True)["vision"]}
    assert list(vision) == ["pixels", "vision layer 0", "vision layer 1", "vision encoder"]
    assert vision["pixels"]["rms"] == pytest.approx(inputs["pixel_values"].square().mean().sqrt().item(), rel=1e-5)


@pytest.mark.parametrize("family", ["qwen3_5", "gemma3", "gemma4"])
def test_each_token_lies_over_its_own_patch_of_a_wide_image(family):
    def image_states(image):
        network, seen = services.catalogue.network(family), []
        with Hooks() as hooks:
            hooks.before(network.layers[0], lambda inputs: seen.append(inputs[0]))
            for layer in network.vision_layers:  # skipped, since they spread each patch over all the others
                hooks.after(layer, lambda inputs, _: inputs[0])
            run = get_run(call("analyze", model=family, messages=asking([upload(image)]))["run_id"])
        is_image = [token.label in ("<img>", "<|image_pad|>") for token in run.tokens]
        return seen[0][:, is_image].numpy(), run.encoded.pictures[0].grid

    blank = Image.new("RGB", (480, 160), "grey")
    plain, (rows, columns) = image_states(blank)
    assert columns > rows or family == "gemma3"  # Gemma 3 squeezes every image into a square
    row, column = rows - 1, columns // 2 - 1
    marked = blank.copy()
    cell = np.array([column, row, column + 1, row + 1]) * ([480 / columns, 160 / rows] * 2)
    marked.paste("red", tuple(cell.round().astype(int)))
    change = np.square(image_states(marked)[0] - plain).sum(axis=(0, 2)).reshape(rows, columns)
    assert np.unravel_index(change.argmax(), change.shape) == (row, column)


def test_smolvlm_names_a_colour_and_its_reply_can_be_inspected():
    page = Page("chat", bar={"model": VLM}, draft="What colour is the circle?")
    page.state["form"] |= {"temperature": 0, "max_new_tokens": 12}
    page.do("attach", files=[uploaded("a.png", encoded(shape("blue")))]).do("run")
    assert "blue" in page.state["turns"][0]["reply"].lower()
    attention = Page("attention", shown=page.do("inspect", turn=0).goto["assign"]["shown"]).do("restore")
    assert "Where it looks in the image" in attention.text()
    assert get_run(attention.state["run_id"]).encoded.pictures[0].grid == (8, 8)
