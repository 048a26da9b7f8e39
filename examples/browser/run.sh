#!/usr/bin/env bash
# Needs Node.js, Chromium, and surgery's environment with the extras test and webgpu.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p out
model=../../fixtures/transformers/bert.sdpa.dynamo.onnx

surgery fix "$model" --target webgpu -o out/model.onnx
npm install --silent --no-package-lock --ignore-scripts
python check.py "$model"
