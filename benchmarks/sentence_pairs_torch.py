"""PyTorch's side of `sentence_pairs.py`. Takes a learning rate and an .npz for each step, and prints the losses."""

import json
import sys

import numpy as np
import torch
import transformers

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def embed(model, batch, side):
    inputs = {name: torch.from_numpy(batch[name + side]) for name in INPUTS}
    mask = inputs["attention_mask"][..., None]
    return (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)


def losses(batches, lr):
    # In eval mode, since the ONNX file has no dropout.
    model = transformers.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    for batch in batches:
        optimizer.zero_grad()
        similarity = torch.cosine_similarity(embed(model, batch, "_1"), embed(model, batch, "_2"))
        loss = torch.nn.functional.mse_loss(similarity, torch.from_numpy(batch["target"]))
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    print(json.dumps(list(losses(map(np.load, sys.argv[2:]), float(sys.argv[1])))))
