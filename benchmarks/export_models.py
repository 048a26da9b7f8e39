"""Export ModernBERT-base and distilgpt2 as their users do, with torch 2.13 and transformers 4.57.

python benchmarks/export_models.py FOLDER
"""

import sys
from pathlib import Path

import torch
import transformers

TOKENS = {0: "batch", 1: "seq"}


class Logits(torch.nn.Module):
    def __init__(self, model, is_causal):
        super().__init__()
        self.model, self.is_causal = model, is_causal

    def forward(self, input_ids, attention_mask):
        if self.is_causal:  # transformers builds that mask with vmap, which TorchScript cannot trace
            position = torch.arange(input_ids.shape[1])
            visible = (position[None] <= position[:, None]) & attention_mask[:, None, None].bool()
            attention_mask = torch.where(visible, 0.0, -1e9)
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def export(model, path, is_causal):
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 11:] = 0
    torch.onnx.export(
        Logits(model, is_causal).eval(),
        (torch.randint(5, 1000, (2, 16)), mask),
        path,
        dynamo=False,
        opset_version=14,
        input_names=["input_ids", "attention_mask"],
        output_names=["logits"],
        dynamic_axes={"input_ids": TOKENS, "attention_mask": TOKENS, "logits": TOKENS if is_causal else {0: "batch"}},
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    encoder = transformers.AutoModelForSequenceClassification.from_pretrained(
        "answerdotai/ModernBERT-base", reference_compile=False, attn_implementation="sdpa"
    )
    export(encoder, Path(sys.argv[1], "modernbert.onnx"), is_causal=False)
    decoder = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", use_cache=False, attn_implementation="eager"
    )
    export(decoder, Path(sys.argv[1], "distilgpt2.onnx"), is_causal=True)
