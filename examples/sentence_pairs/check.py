"""Judges two encoders on the held-out pairs, with onnxruntime alone: python check.py TOKENIZER.json ORIGINAL TUNED"""

import csv
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(sys.argv[1]).compile()
with Path(__file__).with_name("validation.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))


def embed(session, sentence):
    ids = np.array([tokenizer.encode(sentence, padding=None).ids], np.int64)
    (tokens,) = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})
    pooled = tokens[0].mean(0)
    return pooled / np.linalg.norm(pooled)


def error_of(path):
    session = onnxruntime.InferenceSession(path)
    cosines = [embed(session, row["sentence_1"]) @ embed(session, row["sentence_2"]) for row in rows]
    return np.mean((np.array(cosines) - [float(row["similarity"]) for row in rows]) ** 2)


before, after = map(error_of, sys.argv[2:])
print(f"squared error on held-out pairs: {before:.3f} before, {after:.3f} after")
sys.exit(int(not after < before))
