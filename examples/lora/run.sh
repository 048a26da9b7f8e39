#!/usr/bin/env bash
# Usage: run.sh MODEL.onnx TOKENIZER_FOLDER. Needs surgery's environment active, with its extra `text`.
set -euo pipefail
here=$(dirname "$0")
mkdir -p "$here/out"

surgery train "$1" --data "$here/notes.jsonl" --tokenizer "$2" --loss next-token --lora 8 --lr 1e-3 --steps 30 \
    -o "$here/out/tuned.onnx" --adapter "$here/out/adapter.safetensors"
python "$here/check.py" "$1" "$here/out/tuned.onnx" "$2/tokenizer.json"
