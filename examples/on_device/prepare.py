"""Downloads the encoder, and turns the sentence pairs into arrays, as the app must: python prepare.py FOLDER"""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PAIRS = Path(__file__).parents[1] / "sentence_pairs"
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def encoder_file():
    return hf_hub_download(REPOSITORY, "onnx/model.onnx")


def tokenize(sentences):
    """The encoder's inputs."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding())  # to the longest sentence
    return {name: np.array([getattr(each, field) for each in encodings], np.int64) for name, field in FIELDS.items()}


def read_pairs(split):
    """Each input twice, ending in `_1` and `_2`, and the similarities as `target`."""
    with (PAIRS / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    sides = {side: tokenize([row[f"sentence{side}"] for row in rows]) for side in ("_1", "_2")}
    arrays = {name + side: array for side, inputs in sides.items() for name, array in inputs.items()}
    return arrays | {"target": np.array([row["similarity"] for row in rows], np.float32)}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    shutil.copyfile(encoder_file(), folder / "encoder.onnx")
    for split in ("train", "validation"):
        np.savez(folder / f"{split}.npz", **read_pairs(split))
