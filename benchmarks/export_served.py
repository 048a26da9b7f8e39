"""Export pretrained transformers as they are served, with torch 2.13, transformers 5.27 and onnxscript.

    python benchmarks/export_served.py FOLDER [NAME ...]

Each gets a folder with model.onnx; sample.npz, which a tool may see; test.npz, on which it is judged; and time-*.npz.
The text is from Python's own help pages.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

TOKENS = {0: "batch", 1: "seq"}


class Encoder(torch.nn.Module):
    traced = (2, 11)

    def __init__(self, model):
        super().__init__()
        self.model, self.axes, self.outputs = model, {"input_ids": TOKENS, "attention_mask": TOKENS}, ["out"]

    def forward(self, *inputs):
        return (self.model(**dict(zip(self.axes, inputs, strict=True)))[0],)

    def feed(self, batch, length):
        mask = (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()
        return torch.randint(3, 50, mask.shape) * mask, mask

    def of_text(self, ids):
        mask = torch.ones_like(ids)
        mask[-1, ids.shape[1] // 2 :] = 0
        return ids * mask, mask


class Speech(Encoder):
    traced = (2,)

    def __init__(self, model):
        super().__init__(model.get_encoder())
        self.axes = {"input_features": {0: "batch"}}

    def feed(self, batch):
        return (torch.randn(batch, 80, 3000).clamp(-1, 1),)


class Decoder(Encoder):
    traced = (2, 5, 7)

    def __init__(self, model):
        super().__init__(model)
        cache = [f"{layer}.{part}" for layer in range(model.config.num_hidden_layers) for part in ("key", "value")]
        self.axes = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
        self.axes |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in cache}
        self.outputs = ["logits", *(f"present.{name}" for name in cache)]

    def forward(self, *inputs):
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for index, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*(part[:, :, :1] for part in pair), index)
            cache.layers[index].keys, cache.layers[index].values = pair
        logits = self.model(ids, mask, position_ids=positions, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def feed(self, batch, length, past):
        config = self.model.config
        mask = (torch.arange(past + length) >= 2 * torch.arange(batch)[:, None]).long()
        cache = [torch.randn(batch, config.num_key_value_heads, past, config.head_dim) for _ in self.outputs[1:]]
        return torch.randint(3, 50, (batch, length)), mask, (mask.cumsum(1) - 1).clamp(min=0)[:, past:], *cache

    def of_text(self, ids):
        mask = torch.ones_like(ids)
        return ids, mask, mask.cumsum(1) - 1, *self.feed(*ids.shape, 0)[3:]


# The repository, its class, the wrapper, whether dynamo exports it, and the sizes to time.
MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", Encoder, True, {128: (1, 128), 384: (1, 384)}),
    "flan-t5": ("google/flan-t5-small", "T5EncoderModel", Encoder, False, {384: (1, 384)}),
    "whisper": ("openai/whisper-tiny", "AutoModel", Speech, False, {"30s": (1,)}),
    "smollm": (
        *("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", Decoder, False),
        {"prompt": (1, 64, 0), "token": (1, 1, 1024)},
    ),
}
TEXTS = {"sample": (64, ["execmodel", "exceptions"]), "test": (96, ["objects", "import", "debugger", "types"])}


def text_feed(net, repository, length, subjects):
    if isinstance(net, Speech):
        return net.feed(1)
    pages = [" ".join(topics[subject].split()) for subject in subjects]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return net.of_text(tokenizer(pages, max_length=length, truncation=True, return_tensors="pt").input_ids)


def export(name, folder):
    repository, kind, wrapper, dynamo, timed = MODELS[name]
    net = wrapper(getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32)).eval()
    feeds = {label: text_feed(net, repository, *text) for label, text in TEXTS.items()}
    for label, feed in (feeds | {f"time-{label}": net.feed(*size) for label, size in timed.items()}).items():
        np.savez(folder / f"{label}.npz", **{key: value.numpy() for key, value in zip(net.axes, feed, strict=True)})
    options = {"opset_version": 17, "dynamic_axes": net.axes}
    if dynamo:
        options = {"opset_version": 18, "dynamic_shapes": (tuple(net.axes.values()),), "external_data": False}
    names = {"input_names": list(net.axes), "output_names": net.outputs}
    torch.onnx.export(net, net.feed(*net.traced), folder / "model.onnx", dynamo=dynamo, **names, **options)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in sys.argv[2:] or MODELS:
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        export(name, folder)
