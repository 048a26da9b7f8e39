import json
import re

import pytest
from paths import ROOT

import surgery
from surgery.cli import main
from surgery.pipeline.other_ids import OTHER_IDS


def test_every_id_that_the_source_gives_a_finding_is_explained():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "surgery").rglob("*.py"))
    ids = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    for constant in set(re.findall(r"Finding\(\s*([A-Z_]+),", source)):
        ids.update(re.findall(rf'\b{constant} = (?:"\w+", )?"([a-z-]+)"', source))
    rules = {rule.id for rule in surgery.rules()}
    assert {"guess", "verify", "training"} <= ids <= OTHER_IDS.keys() | rules
    assert rules.isdisjoint(OTHER_IDS)


@pytest.mark.parametrize("name", ["guess", "memcpy"])
def test_rules_explains_an_id_that_is_no_rule(name, capsys):
    assert main(["rules", name]) == 0
    assert OTHER_IDS[name] in capsys.readouterr().out
    assert main(["rules", name, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"rules": [], "meaning": OTHER_IDS[name]}
