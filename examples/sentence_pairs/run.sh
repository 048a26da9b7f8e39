#!/usr/bin/env bash
# Needs surgery's environment active, with tokenizers 1 and huggingface_hub.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p out

python prepare.py out
surgery train out/encoder.onnx --loss cosine --data out/train.npz --validation out/validation.npz \
    --optimizer adamw --lr 1e-4 --batch-size 8 --steps 20 -o out/trained.onnx
python check.py out/encoder.onnx out/trained.onnx
