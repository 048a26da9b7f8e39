"""The page in headless Chromium. They share one module, and so one browser."""

import json
from collections import Counter

import learners
import numpy as np
import onnx
import pytest
from harness import parse

import surgery
from surgery.cli import main
from surgery.rulekit import EXACT, rule

UNTIDY = """g (float[N,3,4] x) => (float[N,3,4] y) {
    a = Identity(x)
    b = Transpose<perm=[1,0,2]>(a)
    c = Transpose<perm=[0,2,1]>(b)
    d = Relu(c)
    y = Transpose<perm=[2,0,1]>(d) }"""
SCALED = """g (float[N,4] x) => (float[N,4] y) <float k = {%s}> {
    a = Tanh(x)
    b = Mul(a, k)
    y = Neg(b) }"""


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def drawn(page, side, kind="node"):
    return texts(page.locator("#steps figure").nth(side), f"g.{kind} text.operator")


def click_step(page, step):
    group = page.locator("#steps details", has=page.get_by_text(step.rule, exact=True))
    if group.get_attribute("open") is None:
        group.locator("summary").click()
    group.locator(".choice", has=page.get_by_text(str(step.number), exact=True)).click()


def test_a_click_on_a_step_draws_it_before_and_after(visit, report):
    result = surgery.fix(parse(UNTIDY), report=report)
    page = visit()
    assert texts(page, ".verdict") == ["passed"]
    assert texts(page, ".checked li") == result.checked
    groups = zip(texts(page, "#steps summary .rule"), map(int, texts(page, "#steps .count")), strict=True)
    assert dict(groups) == Counter(step.rule for step in result.steps)
    assert texts(page, "div.operator:has-text('Transpose') .figure") == ["3 → 2", "\N{MINUS SIGN}1"]
    assert "No difference in the" in page.inner_text("#error-growth")

    step = next(step for step in result.steps if "transpose" in step.rule)
    assert step.number > 1
    click_step(page, step)
    assert page.inner_text("#steps h3").startswith(f"Step {step.number}: {step.rule}")
    assert drawn(page, 0) == ["Transpose", "Transpose", "Relu"]
    assert drawn(page, 1) == ["Transpose", "Relu"]
    assert "perm = [1,2,0]" in texts(page.locator("#steps figure").nth(1), "text.detail")
    upper, lower = (box.bounding_box() for box in page.locator("#steps figure").nth(1).locator("g.node rect").all())
    assert upper["width"] > 20 and upper["y"] + upper["height"] < lower["y"]


def test_long_lists_are_paged_and_filtered_and_wide_steps_are_capped(visit, report):
    readers = "\n".join(f"i{n} = Identity(a) r{n} = LeakyRelu<alpha={n}.5>(i{n})" for n in range(70))
    names = ", ".join(f"r{n}" for n in range(70))
    model = parse(f"g (float[2] x) => (float[2] y) {{ a = Cast<to=1>(x) {readers} y = Sum({names}) }}")
    surgery.check(model, skip=["all"], rules=["identity", "no-op-cast"], report=report)
    page = visit()
    assert texts(page, ".verdict") == ["ok"]
    assert 0 < len(drawn(page, 1)) <= 40
    assert f"{70 - len(drawn(page, 1))} more nodes not drawn" in texts(page, "#steps figcaption")[1]
    page.fill("#steps input", "identity")
    assert page.locator("#steps .choice").count() < 70
    while page.locator("#steps .more").count():
        page.click("#steps .more")
    assert page.locator("#steps .choice").count() == 70
    page.fill("#steps input", "i69")
    page.click("#steps .choice")
    assert drawn(page, 0, "removed") == ["Identity"]


@pytest.mark.parametrize(
    "name",
    [
        "</script><script>alert(1)</script><!--",
        "<img src=x onerror=alert(1)>{data}&amp;",
        "__proto__",
        "\N{RIGHT-TO-LEFT OVERRIDE}\N{LINE SEPARATOR}\x1b\0\N{GRINNING FACE}",
    ],
)
def test_names_are_text(name, visit, report):
    model = parse("g (float[2] x) => (float[2] y) { a = Identity(x) y = LeakyRelu<alpha=0.5>(a) }")
    first, second = model.graph.node
    first.name = first.output[0] = second.input[0] = name
    second.attribute[0].f = float("nan")
    surgery.check(model, report=report)
    page, shown = visit(), name if name.isprintable() else "\\u202e\\u2028\\x1b\\x00\N{GRINNING FACE}"
    page.click("#findings summary")
    assert page.locator("#findings p.name").first.text_content() == shown
    assert texts(page, "#steps .choice .name") == [shown]
    assert texts(page, "g.removed title") == [f"{shown}\n{shown} = Identity(x)"]
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_bytes_that_are_no_utf8_are_text(visit, report, tmp_path):
    model = parse('g (float[2] x) => (float[2] y) { a = Identity(x) y = local.Own<note="????">(a) }')
    path = tmp_path / "\udcff<b>.onnx"
    path.write_bytes(model.SerializeToString().replace(b"????", b"\xff\xed\xa0\x80"))
    surgery.check(path, report=report)
    page = visit()
    assert "\\udcff<b>.onnx" in page.inner_text("h1")
    assert any(line.startswith("note = ") and "ff" in line for line in texts(page, "text.detail"))


def test_the_policy_lets_no_other_script_run_and_nothing_load(browser, report):
    surgery.check(parse(UNTIDY), report=report)
    (report.parent / "other.js").write_text("window.ran = true")
    report.write_text(report.read_text() + "<script>window.ran = true</script><script src=other.js></script>")
    with browser.new_page(offline=True) as page:
        page.goto(report.as_uri())
        assert page.locator("#steps").is_visible()
        assert page.evaluate("window.ran") is None


def test_a_failed_fix_has_a_page_and_no_model(visit, report, tmp_path, capsys):
    model, samples, output = (tmp_path / name for name in ("model.onnx", "samples.npz", "out.onnx"))
    onnx.save(parse(UNTIDY), model)
    np.savez(samples, x=np.ones((2, 3, 4), np.float32), y=np.zeros((2, 3, 4), np.float32))
    assert main(["fix", f"{model}", f"-o{output}", f"--samples={samples}", f"--report={report}", "--json"]) == 1
    page = visit()
    assert not output.exists()
    assert page.title() == "surgery fix model.onnx"
    assert texts(page, ".verdict") == ["failed"]
    assert texts(page, ".finding > p") == [each["message"] for each in json.loads(capsys.readouterr().out)["findings"]]


def test_a_dropped_rule_is_named_and_its_steps_are_gone(visit, report):
    @rule("relu-to-abs", root="Relu", effect=EXACT)
    def wrong(node, op):
        """Not the same."""
        return op.Abs(node.inputs[0])

    surgery.fix(parse(UNTIDY), rules=[wrong], report=report)
    page = visit()
    assert "took back the steps of relu-to-abs" in page.inner_text("#steps .remark")
    assert "relu-to-abs" not in texts(page, "#steps summary .rule")


def test_copies_are_marked_between_their_sides(visit, report):
    model = parse("g (float[N,5,5] x) => (float[N] y) { a = Relu(x) b = Det(a) y = Neg(b) }", opset=17)
    result = surgery.fix(model, target="cuda", verify=False, report=report)
    page = visit()
    assert result.memcpy.unoptimized == 2
    assert "2 on the GPU, 1 on the CPU (Det 1)" in page.inner_text("#placement")
    assert page.locator("#error-growth").count() == 0
    page.locator(".strip").last.locator(".copy").last.click()
    sides = {side: texts(page, f"#placement g.{side} text.operator") for side in ("cpu", "copy", "gpu")}
    assert sides == {"cpu": ["Det"], "copy": ["MemcpyFromHost"], "gpu": ["Neg"]}


@pytest.mark.parametrize(("factor", "error"), [("2.02", "0.01"), ("nan", "not finite")])
def test_error_growth_shows_where_two_models_part(factor, error, visit, report):
    surgery.compare(parse(SCALED % "2"), parse(SCALED % factor), report=report)
    page = visit()
    assert texts(page, ".verdict") == ["failed"]
    assert texts(page, ".rise > *")[:2] == [error, "Mul"]
    assert page.get_attribute(".chart .dots", "d").count("M") == 3
    page.hover(".chart", position={"x": 80, "y": 50})
    assert page.inner_text(".readout") == "Tanh, relative error 0: a is equal"


def test_one_model_alone_has_no_error_growth(visit, report):
    surgery.compare(parse(SCALED % "2"), report=report)
    page = visit()
    assert texts(page, ".verdict") == ["unchecked"]
    assert texts(page, "nav a") == ["Findings", "Operators"]


def test_the_loss_curve(visit, report):
    data = learners.rows()
    training = surgery.train(learners.linear(), data, validation=data, loss="mse", lr=0.05, epochs=6, report=report)
    page = visit()
    heights = [float(point.split()[1]) for point in page.get_attribute(".line.main", "d").split("L")]
    assert np.corrcoef(heights, training.losses)[0, 1] == pytest.approx(-1, abs=1e-4)
    assert page.get_attribute(".dots.second", "d").count("M") == len(training.validation_losses) == 6
    assert texts(page, ".weight .name") == [weight.label for weight in training.trained]
