"""The page in headless Chromium. They share one module, and so one browser."""

import json
import shlex
import shutil
from collections import Counter

import learners
import numpy as np
import onnx
import pytest
from harness import parse
from lossy import feed_forward
from paths import ROOT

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
    assert page.inner_text(".next") == "To write it: surgery fix model.onnx -o fixed.onnx"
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
    assert "perm = [1,2,0]" in texts(page.locator("#steps figure").nth(1), "text.differs")
    upper, lower = (box.bounding_box() for box in page.locator("#steps figure").nth(1).locator("g.node rect").all())
    assert upper["width"] > 20 and upper["y"] + upper["height"] < lower["y"]


def test_long_lists_are_paged_and_searched_and_wide_steps_are_capped(visit, report):
    readers = "\n".join(f"i{n} = Identity(a) r{n} = LeakyRelu<alpha={n}.5>(i{n})" for n in range(70))
    names = ", ".join(f"r{n}" for n in range(70))
    model = parse(f"g (float[2] x) => (float[2] y) {{ a = Cast<to=1>(x) {readers} y = Sum({names}) }}")
    surgery.check(model, skip=["all"], rules=["identity", "no-op-cast"], report=report)
    page = visit()
    assert texts(page, ".verdict") == ["ok"]
    assert 0 < len(drawn(page, 1)) <= 40
    assert f"{70 - len(drawn(page, 1))} more nodes not drawn" in texts(page, "#steps figcaption")[1]
    group = page.locator("#steps details", has=page.get_by_text("identity", exact=True))
    group.locator("summary").click()
    assert 0 < group.locator(".choice").count() < 70
    while group.locator(".more").count():
        group.locator(".more").click()
    assert group.locator(".choice").count() == 70
    page.fill("nav input", "i69")
    page.locator(".found .choice", has_text="71 identity").click()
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
    assert page.get_attribute("#steps .choice .name", "title") == texts(page, ".listed .label")[0] == shown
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
    assert shlex.split(page.inner_text(".next code")) == ["surgery", "debug", f"{model}", f"--samples={samples}"]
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


@pytest.mark.parametrize(("factor", "error"), [("2.02", "+0.01"), ("nan", "∞")])
def test_error_growth_shows_where_two_models_part(factor, error, visit, report):
    surgery.compare(parse(SCALED % "2"), parse(SCALED % factor), report=report)
    page = visit()
    assert texts(page, ".verdict") == ["failed"]
    assert texts(page, ".rise > *")[:2] == [error, "Mul"]
    assert page.get_attribute(".chart .dots", "d").count("M") == 3
    page.hover(".chart", position={"x": 62, "y": 50})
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


def found(page, query):
    page.fill("nav input", query)
    return {each.locator("h3").inner_text(): texts(each, "button.choice") for each in page.locator(".found").all()}


def test_one_search_leads_to_steps_copies_findings_and_operators(visit, report):
    text = "g (float[N,5,5] x) => (float[N] y) { i = Identity(x) a = Relu(i) b = Det(a) y = Neg(b) }"
    surgery.check(parse(text, opset=17), target="cuda", report=report)
    page = visit()
    assert [title.split()[0] for title in found(page, "det")] == ["Findings", "Copies", "Operators"]
    page.locator(".found", has_text="Copies").locator("button").first.click()
    assert "Det" in texts(page, "#placement text.operator")
    assert found(page, "Relu")["Steps 1"] == ["1 identity: i"]
    assert found(page, "Conv") == {} and "Nothing on this page" in page.inner_text(".results")


def test_the_search_knows_nodes_that_are_not_drawn_and_trained_weights(visit, report):
    readers = " ".join(f"reader{n} = LeakyRelu<alpha={n}.5>(a)" for n in range(30))
    names = ", ".join(f"reader{n}" for n in range(30))
    surgery.check(
        parse(f"g (float[2] x) => (float[2] y) {{ a = Identity(x) {readers} y = Sum({names}) }}"), report=report
    )
    assert "Steps 1" in found(visit(), "reader29")
    surgery.train(learners.linear(), learners.rows(), loss="mse", report=report)
    assert found(visit(), "w")["Trained weights 1"] == ["w"]


def test_nodes_are_ranked_by_the_error_that_they_add_also_after_a_wrong_shape(visit, report):
    def chain(factors, rows):
        stored = ", ".join(f"float k{n} = {{{k:.8f}}}" for n, k in enumerate(factors))
        steps = " ".join(f"v{n + 1} = Mul(v{n}, k{n})" for n in range(4))
        return parse(f"""g (float[4] x) => (float[4] v4) <{stored}, int64[2] s = {{{rows}, -1}}, int64[1] t = {{-1}}> {{
            odd = Reshape(x, s)  v0 = Reshape(odd, t)  {steps} }}""")

    levels = np.array([1, 1.001, 1.009, 1.0095, 1.0102])
    surgery.compare(chain([1] * 4, 1), chain(levels[1:] / levels[:-1], 2), report=report)
    page = visit()
    ranked = [each.split()[0] for each in texts(page, ".rise .name")]
    assert ranked == ["v2", "v4", "v3", "v1", "odd"]
    assert page.inner_text(".peak") == "The error peaks at 0.0102, after the Mul v4."
    page.locator("button.rise", has_text="v2 has").click()
    page.hover(".chart", position={"x": 62, "y": 50})
    assert page.inner_text(".readout").startswith("Pinned: Mul, relative error 0.009: v2")
    page.click(".chart", position={"x": 62, "y": 50})
    assert page.inner_text(".readout").startswith("Pinned: Reshape")


def test_an_input_keeps_its_number_behind_a_copy_and_a_type_has_its_name(visit, report):
    text = """g (float[N,5,5] x) => (double[N] y) <float one = {1}> {
        a = Relu(x) d = Det(a) s = Sub(one, d) i = Identity(s) y = Cast<to=11>(i) }"""
    surgery.fix(parse(text, opset=17), target="cuda", verify=False, report=report)
    page = visit()
    page.locator(".strip").last.locator(".copy").last.click()
    assert "input 0 = 1.0" in texts(page, "#placement text.detail") and texts(page, "#placement .slot") == ["1"]
    assert texts(page, "#placement .listed .name")[-1].endswith("s = Sub(one = 1.0, d (copy))")
    assert "to = double" in texts(page, "#steps text")


def test_no_box_covers_the_number_of_an_input(visit, report):
    text = """g (float[2] a_condition_far_away, float[2] the_middle_of_the_three, float[2] a_third_far_away)
        => (float[2] y) { i = Identity(a_third_far_away) y = Sum(a_condition_far_away, the_middle_of_the_three, i) }"""
    surgery.fix(parse(text), verify=False, report=report)
    page = visit()
    numbers, boxes = ([x.bounding_box() for x in page.locator(f"#steps {kind}").all()] for kind in (".slot", "rect"))
    middles = [(each["x"] + each["width"] / 2, each["y"] + each["height"] / 2) for each in numbers]
    assert len(middles) == 6
    assert not any(0 < x - b["x"] < b["width"] and 0 < y - b["y"] < b["height"] for x, y in middles for b in boxes)


def test_a_traced_size_is_told_in_words(visit, report):
    surgery.fix(parse("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }"), shapes={"x": ["n", 3]}, report=report)
    assert "The original is right where axis 0 of x is 2." in visit().inner_text("#steps")


def test_before_and_after_differ_in_every_step_of_a_real_export(visit, report):
    result = surgery.fix(ROOT / "fixtures/exports/t5_eager_op14.onnx", verify=False, report=report)
    alike = visit().evaluate(
        """(count) => Array.from({ length: count }, () => {
            const [before, after] = [...document.querySelectorAll("#steps .pair .drawing")].map((each) =>
                [...each.querySelectorAll("text")].map((text) => text.textContent).join("|"));
            const title = document.querySelector("#steps h3").textContent;
            document.querySelectorAll("#steps button.move")[1].click();
            return before !== undefined && before === after ? title : "";
        }).filter(Boolean)""",
        len(result.steps),
    )
    assert len(result.steps) > 100 and alike == []


def test_short_names_differ_and_whole_ones_can_be_selected(visit, report):
    model = parse("g (float[2] x) => (float[2] y) { a = Identity(x) b = Identity(a) c = Neg(b) y = Abs(c) }")
    names = [f"/encoder/layer.{n}/attention/output/LayerNorm/Identity" for n in (10, 11)]
    model.graph.node[0].name, model.graph.node[1].name = names
    surgery.fix(model, report=report)
    page = visit()
    first, second = texts(page, "#steps .choice .name")
    assert "layer.10" in first and "layer.11" in second and len(first) < len(names[0])
    page.locator(".listed .label").first.click(click_count=3)
    assert page.evaluate("getSelection().toString()").strip() == names[0]


def test_the_page_opens_with_the_outcome_and_a_command_that_runs(visit, report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "fixtures/exports/rnn.ts_dyn_b2s5.onnx", "my model.onnx")
    main(["check", "my model.onnx", f"--report={report}"])
    page = visit()
    assert page.inner_text(".outcome") == "Found 1 warning."
    assert (command := page.inner_text(".next code")) == "surgery fix 'my model.onnx' -o fixed.onnx --dynamic"
    assert main([*shlex.split(command)[1:], "--target=cuda", f"--report={report}"]) == 0
    page = visit()
    assert page.inner_text(".outcome").endswith(". Wrote fixed.onnx.") and "--reference" in page.inner_text(".next")
    assert {"Open guesses", "Memcpy, optimizations off", "Memcpy by default"} <= set(texts(page, ".tile span"))


def test_a_result_that_is_not_saved_says_so_and_has_its_time_and_its_wide_layers(visit, report):
    result = surgery.fix(feed_forward(), precision="int8", max_error=1e-5, fast=True, report=report)
    page = visit()
    assert page.inner_text(".outcome").endswith("No model was written.")
    assert texts(page, ".said") == [str(result.timing)] * bool(result.timing)
    assert result.precision.wide and all(each.node in page.inner_text("#precision") for each in result.precision.wide)


def test_keys_buttons_and_links_move_among_the_steps(visit, report):
    surgery.fix(parse(UNTIDY), report=report)
    page = visit()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#steps h3").startswith("Step 2") and page.url.endswith("#step-2")
    page.get_by_text("Previous").click()
    assert page.inner_text("#steps h3").startswith("Step 1") and page.get_by_text("Previous").is_disabled()
    page.goto("about:blank")
    page.goto(f"{report.as_uri()}#step-2")
    assert page.inner_text("#steps h3").startswith("Step 2")


def test_at_400_pixels_nothing_overflows_and_a_chart_keeps_its_text(visit, report):
    surgery.compare(parse(SCALED % "2"), parse(SCALED % "2.02"), report=report)
    page = visit()
    page.set_viewport_size({"width": 400, "height": 700})
    page.wait_for_function("() => document.querySelector('.chart')?.getAttribute('width') < 400")
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert page.locator(".chart text").first.bounding_box()["height"] >= 11
    assert page.locator(".rise .name").first.bounding_box()["width"] > 300


def test_the_debugger_writes_its_page_again_after_a_skip(visit, report):
    with surgery.debug(parse(UNTIDY), report=report) as debugger:
        assert "identity" in texts(visit(), "#steps summary .rule")
        debugger.skip("identity")
    assert "identity" not in texts(visit(), "#steps summary .rule")


@pytest.mark.parametrize("when", [None, "x.shape[0] > 2"])
def test_merge_has_a_page_with_all_its_steps(when, visit, report):
    traces = [parse(f"g (float[{n},4] x) => (float[{n},4] y) <float k = {{{n}}}> {{ y = Mul(x, k) }}") for n in (3, 2)]
    result = surgery.merge(*traces, when=when, report=report)
    page = visit()
    assert page.title().startswith("surgery merge") and texts(page, ".verdict") == [result.verdict]
    assert sum(map(int, texts(page, "#steps summary .count"))) == len(result.steps) > 0
