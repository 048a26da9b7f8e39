#!/usr/bin/env bash
# Needs Node.js, and surgery's environment active.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p out

python make_model.py out/model.onnx out/carrying.onnx
npm install --silent --no-package-lock --ignore-scripts

# Takes a model, and the options that say how to train it.
train_in_node() {
    surgery grad "$@" -o out/step.onnx
    node train.js out/step.onnx out/step.state.safetensors out/trained.safetensors  # no Python here
    surgery train "$@" --resume out/trained.safetensors --steps 0 -o out/trained.onnx
    python check.py out/trained.onnx
}

train_in_node out/model.onnx --loss cross-entropy --optimizer adamw --lr 0.03
train_in_node out/carrying.onnx
