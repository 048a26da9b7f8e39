"""How long the page of `--report` takes to load and to draw a step, at 5,000 steps.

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
    button.click();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""


def untidy_model():
    """A chain with an Identity in each link. The last has many readers, so its drawing is capped."""
    links = (f"layer{n}_copy = Identity(layer{n}) layer{n + 1} = Sin(layer{n}_copy)" for n in range(STEPS - 1))
    readers = {f"r{n}": f"r{n} = LeakyRelu<alpha={n}.5>(wide)" for n in range(WIDE)}
    body = [*links, f"wide = Identity(layer{STEPS - 1})", *readers.values(), f"y = Sum({', '.join(readers)})"]
    header = '<ir_version: 10, opset_import: ["": 21]> g (float[4] layer0) => (float[4] y)'
    return onnx.parser.parse_model(f"{header} {{ {' '.join(body)} }}")


def timed(page, action, argument):
    """By the clock, and in CPU time, which other work on the machine does not stretch."""
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    start = time.perf_counter()
    action(argument)
    clock = time.perf_counter() - start
    metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
    tools.detach()
    return clock, metrics["TaskDuration"]


def main(report):
    result = surgery.fix(untidy_model(), report=report)
    print(f"{len(result.steps)} steps, {report.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        loads = []
        for _ in range(5):
            page = browser.new_page()
            loads.append(timed(page, page.goto, report.as_uri()))
        clicks = [timed(page, button.evaluate, CLICK) for button in page.locator("#steps .choice").element_handles()]
        page.fill("nav input", "wide")
        wide = [timed(page, page.query_selector("#steps .choice").evaluate, CLICK) for _ in range(5)]
    for name, times in (("load", loads), ("click", clicks), (f"click, {WIDE} readers", wide)):
        clock, busy = (1000 * statistics.median(each) for each in zip(*times, strict=True))
        print(f"{name}: median {clock:.0f} ms by the clock, {busy:.0f} ms of CPU on the page's thread")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "report.html")
