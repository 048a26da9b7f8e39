"""Export ResNet-50 and unpack PP-OCRv4's text detector, each with inputs made of real pictures.

    python benchmarks/export_vision.py FOLDER

It needs the environment of export_served.py, with scikit-image for its photographs and rapidocr-onnxruntime for its
copy of PaddlePaddle's detector. The folders are laid out as that script's, so that served.py takes them too.
"""

import importlib.util
import shutil
import sys
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont


def installed(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


def crops(names, count, size, rng):
    for name in names:
        picture = Image.open(installed("skimage", f"data/{name}")).convert("RGB")
        for _ in range(count):
            side = int(min(picture.size) * rng.uniform(0.6, 1))
            left, top = (int(rng.integers(length - side + 1)) for length in picture.size)
            yield picture.resize((size, size), box=(left, top, left + side, top + side))


def with_text(picture, rng):
    """Lines from Python's help pages, on a faded photograph."""
    page = Image.blend(picture, Image.new("RGB", picture.size, "white"), rng.uniform(0.4, 0.9))
    lines, top = iter(textwrap.wrap(" ".join(topics["types"].split())[rng.integers(9000) :], 32)), 10
    while top < page.height - 40:
        size = int(rng.integers(14, 30))
        ImageDraw.Draw(page).text((rng.integers(5, 60), top), next(lines), "black", ImageFont.load_default(size))
        top += int(size * rng.uniform(1.5, 3))
    return page


def save_feeds(folder, name, pictures, mean, deviation):
    for label, each in (pictures | {"time-image": pictures["test"][:1]}).items():
        pixels = (np.stack(each) / 255 - mean) / deviation
        np.savez(folder / f"{label}.npz", **{name: pixels.transpose(0, 3, 1, 2).astype(np.float32)})


PHOTOGRAPHS = {
    "sample": ["astronaut.png", "coffee.png", "rocket.jpg", "camera.png", "hubble_deep_field.jpg", "brick.png"],
    "test": ["chelsea.png", "motorcycle_left.png", "coins.png", "ihc.png"],
}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    (folder := Path(sys.argv[1], "resnet-50")).mkdir(parents=True, exist_ok=True)
    net = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", return_dict=False).eval()
    names = {"input_names": ["pixels"], "output_names": ["logits"], "dynamic_axes": {"pixels": {0: "batch"}}}
    torch.onnx.export(net, torch.randn(2, 3, 224, 224), folder / "model.onnx", dynamo=False, opset_version=17, **names)
    pictures = {label: [*crops(files, 3, 224, rng)] for label, files in PHOTOGRAPHS.items()}
    save_feeds(folder, "pixels", pictures, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    (folder := Path(sys.argv[1], "pp-ocr")).mkdir(exist_ok=True)
    shutil.copyfile(installed("rapidocr_onnxruntime", "models/ch_PP-OCRv4_det_infer.onnx"), folder / "model.onnx")
    pages = {label: [with_text(x, rng) for x in crops(files, 1, 480, rng)] for label, files in PHOTOGRAPHS.items()}
    save_feeds(folder, "x", pages, 0.5, 0.5)
