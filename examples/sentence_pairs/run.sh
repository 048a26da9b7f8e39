#!/usr/bin/env bash
# Needs surgery's environment active, with its extra `text` and huggingface_hub.
set -euo pipefail
cd "$(dirname "$0")"

hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir out --quiet
surgery train out/onnx/model.onnx --loss cosine --data train.csv --validation validation.csv \
    --lr 1e-4 --batch-size 8 --steps 20 -o out/trained.onnx
python check.py out/tokenizer.json out/onnx/model.onnx out/trained.onnx
