"""Open index.html in Chromium, and hold what WebGPU computes there to the original model on the CPU."""

import functools
import shutil
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnxruntime as ort
from playwright.sync_api import sync_playwright

SOFTWARE_GPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]

ids = np.random.default_rng(0).integers(3, 50, (1, 20))
(wanted,) = ort.InferenceSession(sys.argv[1]).run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})

# WebGPU needs a secure context, which a page from this machine's own server is.
SimpleHTTPRequestHandler.log_message = lambda *_: None
files = functools.partial(SimpleHTTPRequestHandler, directory=Path(__file__).parent)
with ThreadingHTTPServer(("127.0.0.1", 0), files) as server, sync_playwright() as playwright:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=SOFTWARE_GPU).new_page()
    page.goto(f"http://127.0.0.1:{server.server_port}/index.html")
    got = np.reshape(page.evaluate("embed", ids[0].tolist()), wanted.shape)

error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
print(f"Chromium's WebGPU is within {error:.1g} of the original on the CPU.")
sys.exit(not error < 1e-3)
