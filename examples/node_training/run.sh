#!/usr/bin/env bash
# Needs Node.js, and surgery's environment active.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p out

python make_model.py out/model.onnx
training=(--loss cross-entropy --optimizer adamw --lr 0.03)
surgery grad out/model.onnx "${training[@]}" -o out/step.onnx

# No Python from here...
npm install --silent --no-package-lock --ignore-scripts
node train.js out/step.onnx out/step.state.safetensors out/trained.safetensors
# ...to here.

surgery train out/model.onnx "${training[@]}" --resume out/trained.safetensors --steps 0 -o out/trained.onnx
python check.py out/trained.onnx
