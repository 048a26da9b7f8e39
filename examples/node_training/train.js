// node train.js STEP.onnx STATE.safetensors TRAINED.safetensors
import { readFile, writeFile } from "node:fs/promises";
import { InferenceSession, Tensor, env } from "onnxruntime-web";
import { decode, encode } from "./safetensors.js";

const [STEPS, ROWS] = [300, 64];

// Points in a square, labelled by whether they lie in a circle.
function batch() {
  const points = Float32Array.from({ length: 2 * ROWS }, () => 4 * Math.random() - 2);
  const inside = (_, row) => BigInt(Math.hypot(points[2 * row], points[2 * row + 1]) < 1.5);
  return {
    points: new Tensor("float32", points, [ROWS, 2]),
    target: new Tensor("int64", BigInt64Array.from({ length: ROWS }, inside), [ROWS]),
  };
}

const [stepFile, stateFile, trainedFile] = process.argv.slice(2);
env.wasm.numThreads = 1;
const session = await InferenceSession.create(await readFile(stepFile));
const state = decode(await readFile(stateFile));

for (let step = 0; step < STEPS; step++) {
  const outputs = await session.run({ ...batch(), ...state });
  for (const name of Object.keys(state)) state[name] = outputs[`${name}.next`];
  if (step % 50 === 0) console.log(`step ${step}: loss ${outputs.loss.data[0].toFixed(4)}`);
}
await writeFile(trainedFile, encode(state));
