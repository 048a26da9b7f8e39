"""A tokenizer of a few words, and files of text for it."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers

SENTENCES = ["the cat sat on a mat", "a dog ran", "the bird flew under the tree", "café is good"]
WORDS = ["[PAD]", "[END]", "[UNK]", "bad", *sorted(set(" ".join(SENTENCES).split()))]


def write_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "[END]", "pad_token": "[PAD]"}))
    return folder


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def ids_of(text):
    return [WORDS.index(word) for word in text.split()]
