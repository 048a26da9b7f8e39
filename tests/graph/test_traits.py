"""The traits agree with ONNX's schemas."""

import onnx
import pytest

from surgery.graph import traits

SETS = {name: operators for name, operators in vars(traits).items() if name.isupper()}
SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}


@pytest.mark.parametrize("name", SETS)
def test_every_name_is_a_standard_operator(name):
    assert SETS[name] <= SCHEMAS.keys()


def test_unary_operators_have_one_input_and_commutative_ones_two():
    assert {(SCHEMAS[name].min_input, SCHEMAS[name].max_input) for name in traits.UNARY} == {(1, 1)}
    assert {(SCHEMAS[name].min_input, SCHEMAS[name].max_input) for name in traits.COMMUTATIVE} == {(2, 2)}


def test_no_operator_is_missing_from_a_family_that_its_schema_shows():
    assert {name for name in SCHEMAS if name.startswith("Reduce")} == traits.REDUCTIONS
    assert {name for name, schema in SCHEMAS.items() if "seed" in schema.attributes} == traits.RANDOM | {"Dropout"}
