import io
import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from PIL import EpsImagePlugin, Image, ImageOps
from typer.testing import CliRunner

import gspen
from gspen.cli.app import app
from gspen.encoders.images import Pictures, VisionModel
from gspen.errors import InputError
from gspen.formats.images import decode_image
from gspen.runtime import Runtime
from tests.toys import recipe

TAGS = np.array(["red", "green", "blue"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder, sizes = tmp_path_factory.mktemp("vit"), {"hidden_size": 16, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        image_size=16, patch_size=8, num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    settings = {"size": 16, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.2, 0.3]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return str(folder)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "photos").mkdir()
    rng = np.random.default_rng(0)
    y, paths = rng.integers(2, size=(40, 3)), [folder / f"{n:02}.png" for n in range(40)]
    for path, on in zip(paths, y, strict=True):
        Image.fromarray((200 * on + rng.integers(50, size=(16, 16, 3))).astype(np.uint8)).save(path)
    rows = (
        f"photos/{path.name},{'|'.join(TAGS[on == 1])}\n" for path, on in zip(paths, y, strict=True)
    )
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("image,tags\n" + "".join(rows := list(rows)))
    return paths, y


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def saved(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def test_grey_clear_cmyk_deep_and_rotated_pictures_look_as_they_should():
    grey = np.repeat([[30] * 8 + [255] * 8], 16, 0).astype(np.uint8)
    plain, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    clear = Image.merge(
        "RGBA", [Image.new("L", (16, 16), 30)] * 3 + [plain.point(lambda x: 255 * (x < 99))]
    )
    for content in (
        saved(plain, "PNG"),
        saved(plain.convert("P"), "GIF"),
        saved(clear, "PNG"),
        saved(plain.convert("CMYK"), "JPEG", quality=100),
        saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"),
        saved(plain.rotate(90), "JPEG", exif=turned, quality=100),
    ):
        np.testing.assert_allclose(decode_image(content, "x", 16), np.dstack([grey] * 3), atol=3)


def test_decoding_on_two_threads_leaves_warnings_on(monkeypatch):
    content, transpose = saved(Image.new("RGB", (4, 4)), "PNG"), ImageOps.exif_transpose
    inside, leave = threading.Semaphore(0), [threading.Event(), threading.Event()]
    turns = iter(leave)

    def wait_then_transpose(image):
        turn = next(turns)
        inside.release()
        turn.wait(30)
        return transpose(image)

    monkeypatch.setattr(ImageOps, "exif_transpose", wait_then_transpose)
    with warnings.catch_warnings(record=True, action="always") as shown:
        with ThreadPoolExecutor(2) as pool:
            decodings = []
            for _ in leave:
                decodings.append(pool.submit(decode_image, content, "x", 4))
                inside.acquire(timeout=30)
            for turn, decoding in zip(leave, decodings, strict=True):  # The first in is first out.
                turn.set()
                decoding.result()
        warnings.warn("later", stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["later"]


def test_pillows_limits_on_pixels_hold(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.warns(Image.DecompressionBombWarning):
        decode_image(saved(Image.new("L", (12, 12)), "PNG"), "x", 4)
    with pytest.raises(InputError, match="decompression bomb"):
        decode_image(saved(Image.new("L", (15, 15)), "PNG"), "x", 4)


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"])
def test_the_documented_formats_are_read_under_any_name(kind):
    white = Image.new("RGB", (16, 16), "white")
    frames = {"save_all": True, "append_images": [white]} if kind == "MPO" else {}
    assert decode_image(saved(white, kind, **frames), "photo.jpg", 4).min() > 250


@pytest.mark.parametrize("kind", ["EPS", "PCX", "TGA", "ICO"])
def test_no_other_format_is_opened(kind, monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_, **__: pytest.fail("it started"))
    with pytest.raises(InputError, match=r"photo.jpg: not a picture in one of the formats .*JPEG"):
        decode_image(saved(Image.new("RGB", (16, 16)), kind), "photo.jpg", 4)


def test_features_are_the_models_own_and_are_computed_once(encoder, photos, monkeypatch):
    paths, pictures = photos[0][:10], Pictures.named(encoder, "cpu")
    pixels = (np.stack([Image.open(path) for path in paths]) / 255 - [0.4, 0.5, 0.6]) / [
        0.2,
        0.2,
        0.3,
    ]
    model = transformers.AutoModel.from_pretrained(encoder)
    states = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).last_hidden_state.detach()
    first = pictures.transform(paths, Runtime())
    np.testing.assert_allclose(first, torch.cat([states[:, 0], states.mean(1)], 1), atol=3e-3)
    monkeypatch.setattr(VisionModel, "vectors", None)
    np.testing.assert_array_equal(pictures.transform(paths[::-2], Runtime()), first[::-2])


def test_unreadable_files_are_all_named_before_any_is_encoded(encoder, photos, tmp_path):
    paths, y = photos
    paths[20].write_bytes(paths[20].read_bytes()[:200])
    paths[30].write_text("<html>")
    paths[39].unlink()
    with pytest.raises(InputError, match=r"(?s)20.png: cannot read.*30.png: not a pic.*39.png"):
        gspen.MultiLabelClassifier(encoder=encoder).fit(list(map(str, paths)), y)
    assert not list(tmp_path.glob("cache/*"))
    with pytest.raises(InputError, match=r"train.csv, line 41: there is no picture .*39.png"):
        gspen.read(tmp_path / "train.csv")


def test_the_commands_train_on_a_list_and_tag_a_folder(encoder, photos, tmp_path):
    (paths, y), model = photos, tmp_path / "model"
    options = "--encoder", encoder, "--metric", "hamming_loss", "--model", "unary"
    assert (
        "pictures: image" in run("train", tmp_path / "train.csv", "--out", model, *options).stderr
    )
    (tmp_path / "photos" / "._00.png").write_text("not a picture")
    lines = list(map(json.loads, run("predict", model, tmp_path / "photos").stdout.splitlines()))
    assert [line["id"] for line in lines] == list(map(str, paths))
    assert [set(line["labels"]) for line in lines] == [set(TAGS[on == 1]) for on in y]
    assert json.loads(run("evaluate", model, tmp_path / "test.csv", "--json").stdout)["f1"] == 1


def test_names_of_files_can_still_be_read_as_text():
    names, y = (
        [f"cat {n}.jpg" if n % 2 else f"dog {n}.jpg" for n in range(40)],
        np.eye(2)[np.arange(40) % 2],
    )
    fitted = gspen.MultiLabelClassifier(
        encoder="tfidf", recipe=recipe(scores={"epochs": 40}), model="unary", random_state=0
    ).fit(names, y)
    assert fitted.score(names, y) == 1


def test_the_tagging_study_reports_both_recipes(encoder, photos, tmp_path):
    options = "--quick", "--json", "--data", tmp_path, "--out", tmp_path, "--encoder", encoder
    figures = json.loads(run("reproduce", "tagging", *options).stdout)["wrong_labels"]
    assert list(figures["paper"]) == ["unary", "struct", "spen", "gspen", "nlstruct", "dvn"]
    (gspen_wrong,), (unary_wrong,) = figures["default"]["gspen"], figures["default"]["unary"]
    assert figures["change"][0] == pytest.approx(gspen_wrong - unary_wrong)
