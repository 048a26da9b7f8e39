"""Judges a tuned decoder with onnxruntime alone: python check.py ORIGINAL TUNED TOKENIZER.json"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

PROMPT_TOKENS = 4


def logits_of(session, ids):
    given = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "position_ids": [range(len(ids))]}
    feed = {
        x.name: np.array(given[x.name], np.int64)
        if x.name in given
        else np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
        for x in session.get_inputs()
    }
    return session.run(["logits"], feed)[0][0].astype(float)


def judged(path, rows):
    """The mean loss, and how many rows greedy decoding completes."""
    session, losses, completed = ort.InferenceSession(path), [], 0
    for ids in rows:
        logits = logits_of(session, ids)[:-1]
        losses += list(np.logaddexp.reduce(logits, axis=-1) - logits[range(len(logits)), ids[1:]])
        completed += list(logits.argmax(-1))[PROMPT_TOKENS - 1 :] == ids[PROMPT_TOKENS:]
    return np.mean(losses), completed


original, tuned, tokenizer_file = sys.argv[1:]
tokenizer = Tokenizer.from_file(tokenizer_file).compile()
lines = Path(__file__).with_name("notes.jsonl").read_text(encoding="utf-8").splitlines()
rows = [list(tokenizer.encode(json.loads(line)["text"]).ids) for line in lines]
(before, _), (after, completed) = judged(original, rows), judged(tuned, rows)
print(f"Loss {before:.3f} -> {after:.3f}. It completes {completed} of {len(rows)} sentences.")
sys.exit(after >= 0.3 * before or completed < len(rows))
