// The state's format: the length of a JSON header in 8 bytes, that header, and the tensors' bytes.
import { Tensor } from "onnxruntime-web";

const TYPES = [
  { stored: "F32", type: "float32", array: Float32Array },
  { stored: "F64", type: "float64", array: Float64Array },
  { stored: "I64", type: "int64", array: BigInt64Array },
];

export function decode(file) {
  const start = 8 + Number(file.readBigUInt64LE(0));
  const { __metadata__, ...header } = JSON.parse(file.subarray(8, start));
  const tensors = {};
  for (const [name, { dtype, shape, data_offsets: [from, to] }] of Object.entries(header)) {
    const { type, array } = TYPES.find(({ stored }) => stored === dtype);
    const bytes = new Uint8Array(file.subarray(start + from, start + to));
    tensors[name] = new Tensor(type, new array(bytes.buffer), shape);
  }
  return tensors;
}

export function encode(tensors) {
  const header = {};
  const parts = [];
  let end = 0;
  for (const [name, { type, dims, data }] of Object.entries(tensors)) {
    const dtype = TYPES.find((each) => each.type === type).stored;
    header[name] = { dtype, shape: dims, data_offsets: [end, (end += data.byteLength)] };
    parts.push(Buffer.from(data.buffer, data.byteOffset, data.byteLength));
  }
  const text = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(text.length));
  return Buffer.concat([length, text, ...parts]);
}
