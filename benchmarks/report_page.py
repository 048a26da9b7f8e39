"""How long the page of `--report` takes to write, to load and to draw a step, at 5,000 steps.

python benchmarks/report_page.py
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import onnx
from playwright.sync_api import sync_playwright

import surgery

STEPS, WIDE = 5000, 300
# Until the frame after the click has been painted.
CLICK = """async (button) => {
    const start = performance.now();
    button.click();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""


def untidy_model():
    """A chain with an Identity in each link. The last has many readers, so its drawing is capped."""
    links = (f"layer{n}_copy = Identity(layer{n}) layer{n + 1} = Sin(layer{n}_copy)" for n in range(STEPS - 1))
    readers = {f"r{n}": f"r{n} = LeakyRelu<alpha={n}.5>(wide)" for n in range(WIDE)}
    body = [*links, f"wide = Identity(layer{STEPS - 1})", *readers.values(), f"y = Sum({', '.join(readers)})"]
    header = '<ir_version: 10, opset_import: ["": 21]> g (float[4] layer0) => (float[4] y)'
    return onnx.parser.parse_model(f"{header} {{ {' '.join(body)} }}")


def main(report):
    model, seconds = untidy_model(), []
    for path in (None, report):
        start = time.perf_counter()
        result = surgery.fix(model, report=path)
        seconds.append(time.perf_counter() - start)
    print(f"{len(result.steps)} steps: fix takes {seconds[0]:.1f} s, and {seconds[1]:.1f} s with the page")
    print(f"{report.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        loads = []
        for _ in range(5):
            page.goto(report.as_uri())
            loads.append(page.evaluate("performance.getEntriesByType('navigation')[0].domComplete"))
        clicks = [button.evaluate(CLICK) for button in page.locator("#steps .choice").all()]
        page.fill("#steps input", "wide")
        wide = [page.locator("#steps .choice").evaluate(CLICK) for _ in range(5)]
    for name, times in (("load", loads), ("click", clicks), (f"click, {WIDE} readers", wide)):
        print(f"{name}: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "report.html")
