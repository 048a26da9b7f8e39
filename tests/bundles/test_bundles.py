import contextlib
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import operators, parse, run

import surgery
from surgery.cli import main
from surgery.pipeline.options import Options
from surgery.runtime import Runner

BROKEN = "g (float[N] x) => (float[N] y) { y = Nonsense(x) }"
ONES = np.ones((1, 300), np.float32)


def save(path, name="x", number=2, data=None):
    model = parse(f"g (float[N,300] {name}) => (float[N,300] y) {{ a = Identity({name})  y = Mul(a, {name}_w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, number, np.float32), f"{name}_w"))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(Path(path).parent):
        if data:
            onnx.external_data_helper.set_external_data(model.graph.initializer[0], data)
        onnx.save(model, Path(path).name)


@pytest.fixture(scope="module")
def runner():
    with Runner() as shared:
        yield shared


@pytest.fixture(autouse=True)
def export(tmp_path, monkeypatch, runner):
    monkeypatch.setattr(Options, "runner", lambda *_: contextlib.nullcontext(runner))
    monkeypatch.chdir(tmp_path)
    save("export/onnx/encoder.onnx", "x", 2, "encoder.onnx_data")
    save("export/onnx/decoder.onnx", "ids", 3, "shared.bin")
    save("export/onnx/past.onnx", "ids", 4, "shared.bin")
    for name in ("config.json", "onnx/gone.onnx_data", "tokenizer/vocab.txt", ".git/HEAD"):
        Path("export", name).parent.mkdir(exist_ok=True)
        Path("export", name).write_text(name)


@pytest.fixture
def command(capsys):
    def call(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in line and out else out + err

    return call


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def assert_fixed(folder):
    for stem, name, number in (("encoder", "x", 2), ("decoder", "ids", 3), ("past", "ids", 4)):
        model = onnx.load(f"{folder}/onnx/{stem}.onnx")
        assert (operators(model), run(model, {name: ONES})[0][0, 0]) == (["Mul"], number)


MODELS = {f"onnx/{stem}.onnx" for stem in ("encoder", "decoder", "past")}
FIXED = {*MODELS, "onnx/encoder.onnx_data", "onnx/decoder.onnx.data", "onnx/past.onnx.data"}
OTHERS = {"config.json", "tokenizer/vocab.txt"}


def test_a_folder_is_fixed_and_its_other_files_carried(command):
    before = contents("export")
    status, document = command("fix export -o out --json")
    assert (status, document["ok"], set(document["models"]), set(document["carried"])) == (0, True, MODELS, OTHERS)
    single = command("fix export/onnx/past.onnx -o one.onnx --json")[1]
    assert document["models"]["onnx/past.onnx"] == single | {"written": str(Path("out/onnx/past.onnx"))}
    assert (set(contents("out")), contents("export")) == (FIXED | OTHERS, before)
    assert_fixed("out")


def test_in_place_the_old_data_goes(command):
    assert command("fix export -o export")[0] == 0
    assert set(contents("export")) == FIXED | OTHERS | {"onnx/gone.onnx_data", ".git/HEAD"}
    assert_fixed("export")
    assert not list(Path("export").glob(".surgery*"))


def test_an_output_inside_the_folder_is_no_input(command):
    for _ in range(2):
        assert set(command("fix export -o export/fixed --no-verify --json")[1]["models"]) == MODELS
    assert set(contents("export/fixed")) == FIXED | OTHERS


@pytest.mark.parametrize("output", ["out", "export"])
def test_links_into_a_cache_are_read_and_never_written_through(command, output):
    Path("blobs").mkdir()
    for number, name in enumerate(contents("export")):
        Path("export", name).symlink_to(Path("export", name).rename(f"blobs/{number}").absolute())
    Path("export/onnx/up").symlink_to("..")
    blobs = contents("blobs")
    assert command(f"fix export -o {output}")[0] == 0
    assert_fixed(output)
    assert contents("blobs") == blobs
    assert not any(path.is_symlink() for path in Path("out").rglob("*"))


def test_one_failure_keeps_all_from_being_written(command):
    onnx.save(parse(BROKEN), "export/bad.onnx")
    status, out = command("fix export -o out")
    assert (status, Path("out").exists(), "1 of 4 models failed: bad.onnx" in out) == (1, False, True)
    assert command("fix export -o out --force")[0] == 1
    assert_fixed("out")


@pytest.mark.parametrize("moves", range(6))
def test_a_write_that_fails_halfway_is_taken_back(monkeypatch, moves):
    bundle, before, count = surgery.fix_all("export", verify=False), contents("export"), iter(range(99))

    def rename(path, goal, real=Path.rename):
        if next(count) == moves:
            raise OSError(28, "No space left on device")
        return real(path, goal)

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(surgery.WriteError, match="No space"):
        bundle.save("export")
    assert contents("export") == before


def test_several_files_keep_their_names_and_spare_shared_data(command):
    assert command("fix export/onnx/encoder.onnx export/onnx/decoder.onnx -o export/onnx")[0] == 0
    assert run(onnx.load("export/onnx/past.onnx"), {"ids": ONES})[0][0, 0] == 4
    save("unet/model.onnx")
    save("vae/model.onnx")
    assert command("fix unet/model.onnx vae/model.onnx -o out --no-verify --report r.html")[0] == 0
    assert set(contents("out")) == {"unet/model.onnx", "vae/model.onnx"}
    assert {path.name for path in Path().glob("*.html")} == {"r.unet.model.html", "r.vae.model.html"}


def test_an_output_never_replaces_another_input():
    save("a/b/m.onnx")
    save("a/b/b/m.onnx")
    with pytest.raises(surgery.WriteError, match="needs it"):
        surgery.fix_all("a/b", verify=False).save("a")


def test_options_go_to_the_models_that_have_the_name():
    Path("samples").mkdir()
    np.savez("samples/1.npz", x=ONES, y=2 * ONES)
    np.savez("samples/2.npz", ids=np.ones((2, 300)))
    bundle = surgery.fix_all("export", shapes={"x": [1, 300]}, train=iter(["ids_*"]), samples="samples")
    encoder, decoder = bundle.results["onnx/encoder.onnx"], bundle.results["onnx/decoder.onnx"]
    sizes = [each.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value for each in (encoder, decoder)]
    assert (bundle.ok, sizes) == (True, [1, 0])
    assert "expected outputs of 1 given" in encoder.checked[-1]
    assert "1 given" in decoder.checked[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check export --shape id=1,300", "fits none of the models"),
        ("check export --shape ids=1", "gives 1 axes"),
        ("check export --train bias", "matches no weight"),
        ("fix export -o out --samples s.npz", "did you mean 'ids'"),
        ("check export/tokenizer", "holds no .onnx file"),
        ("check export export/onnx/past.onnx", "one folder alone"),
        ("fix export -o out.onnx", "written to a folder"),
        ("fix export/onnx/past.onnx missing.onnx -o out", "missing.onnx does not exist"),
    ],
)
def test_bad_usage_is_explained(command, line, message):
    np.savez("s.npz", idz=ONES)
    status, out = command(line)
    assert (status, message in out, Path("out").exists()) == (2, True, False), out


def test_check_has_an_entry_and_a_page_for_each_model(command):
    status, document = command("check export --json --report page.html")
    assert (status, sorted(document)) == (0, ["models", "ok"])
    assert document["models"]["onnx/past.onnx"] == surgery.check("export/onnx/past.onnx").to_json()
    assert {path.name for path in Path().glob("*.html")} == {f"page.{Path(name).stem}.html" for name in MODELS}
    with pytest.raises(surgery.UsageError, match="fix_all"):
        surgery.check_all("export").save("out")


def test_data_that_another_model_reads_is_not_replaced(command):
    save("pair/a.onnx", data="a.onnx.data")
    save("pair/b.onnx")
    Path("pair/twin.onnx").write_bytes(Path("pair/a.onnx").read_bytes())
    with Path("pair/a.onnx.data").open("ab") as data:
        data.write(b"not in the fixed model")
    before = Path("pair/a.onnx.data").read_bytes()
    assert command("fix pair/a.onnx pair/b.onnx -o pair")[0] == 0
    assert Path("pair/a.onnx.1.data").exists()
    assert command("fix pair/a.onnx -o pair/a.onnx")[0] == 0
    assert Path("pair/a.onnx.data").read_bytes() == before
    assert run(onnx.load("pair/a.onnx"), {"x": ONES})[0].max() == 2
