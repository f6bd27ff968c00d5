import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import qvrc
from qvrc import DatasetSchema, MissingPolicy, QvrcError, compose

COLUMNS = {
    "verb": ["run", "eat", "run", "be", "eat"],
    "block": [10, 2, 2, 10, 33],
    "reading time": [0.5, 1.5, 2.5, 3.5, 7.0],
    "answer": ["yes", "no", "no", "yes", "yes"],
    "unused": [None, 1.0, None, None, None],
}
ROLES = {
    "objects": {"verb": "Verb", "block": "Block"},
    "plate_indices": {"verb": "verb_idx"},
    "covariates": {"reading time": "rt"},
    "observations": {"answer": "y"},
}
BODY = """\
program model : Resp -> Resp
    # One effect a verb.
    sample effect : Verb <- Normal(loc=0.0, scale=1.0)
    let p = sigmoid(effect[verb_idx] + rt)
    observe y : Resp <- Bernoulli(probs=p)
    return y

export model
"""
GAPS = COLUMNS | {
    "reading time": [0.5, None, 2.5, 3.5, 7.5],
    "answer": ["yes", "no", "no", None, "yes"],
}


def lists(arrays):
    return {name: values.tolist() for name, values in arrays.items()}


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, pa.table])
def test_every_kind_of_frame_gives_the_same_schema(frame):
    schema = DatasetSchema(frame(COLUMNS), **ROLES)
    assert schema.declarations() == "object Block : FinSet 3\nobject Verb : FinSet 3\n"
    assert schema.cardinalities == {"Block": 3, "Verb": 3}
    assert schema.categories("block") == ("2", "10", "33")
    assert lists(schema.observations_dict()) == {
        "verb_idx": [2, 1, 2, 0, 1],
        "rt": COLUMNS["reading time"],
        "y": [1, 0, 0, 1, 1],
    }


def test_a_composed_program_binds_as_the_schema_does():
    schema = DatasetSchema(COLUMNS, **ROLES)
    program = compose(BODY, schema)
    assert "object Resp : FinSet 5\n" in program and "# One effect a verb." in program
    assert lists(qvrc.host_data(program, COLUMNS)) == lists(schema.observations_dict())


def test_an_observed_object_is_coded_by_level():
    schema = DatasetSchema(COLUMNS, objects={"block": "Block"}, observations={"block": "y"})
    assert lists(schema.observations_dict()) == {"y": [1, 0, 0, 1, 2]}


def test_missing_values_are_refused_by_column_and_row():
    with pytest.raises(QvrcError, match="'answer' in row 4 .*'reading time' in row 2"):
        DatasetSchema(GAPS, **ROLES)


def test_dropping_rows_drops_their_levels(caplog):
    schema = DatasetSchema(GAPS, **ROLES, missing=MissingPolicy.DROP)
    assert "dropped 2 rows" in caplog.text
    assert schema.categories("verb") == ("eat", "run")
    assert lists(schema.observations_dict())["verb_idx"] == [1, 1, 0]


def test_imputing_fills_covariates_and_never_a_response():
    schema = DatasetSchema(GAPS, **ROLES, missing="impute")
    assert lists(schema.observations_dict())["rt"] == [0.5, 3.5, 2.5, 7.5]
    other = GAPS | {"reading time": [None, 9.0, 9.0, 9.0, 9.0]}
    assert qvrc.host_data(compose(BODY, schema), other)["rt"][0] == 3.5


def test_masked_rows_stay_unless_the_body_cannot_mask_them():
    schema = DatasetSchema(GAPS, **ROLES, missing="mask")
    arrays = schema.observations_dict()
    assert arrays["mask"].tolist() == [1, 0, 1, 0, 1]
    assert np.isfinite(arrays["rt"]).all()
    assert qvrc.host_data(compose(BODY, schema), GAPS)["rt"].tolist() == [0.5, 2.5, 7.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"covariates": {"readingtime": "rt"}}, "did you mean 'reading time'"),
        ({"covariates": {"verb": "rt"}}, "labels"),
        ({"covariates": {"block": "y"}}, "'y' is given twice"),
        ({"covariates": {"block": "r t"}}, "cannot be a name"),
        ({"objects": {"verb": "Real"}}, "cannot be a name"),
        ({"objects": {}}, "has no object"),
        ({"covariates": {"reading time": "rt2"}}, "did you mean 'rt'"),
        ({"observations": {"verb": "y"}}, "Bernoulli cannot take the levels"),
    ],
)
def test_slips_are_named(change, message):
    with pytest.raises(QvrcError, match=message):
        compose(BODY, DatasetSchema(COLUMNS, **ROLES | change))


def test_a_declaration_in_the_body_must_agree():
    schema = DatasetSchema(COLUMNS, **ROLES)
    assert compose("object Verb : FinSet 3\n" + BODY, schema).count("object Verb") == 1
    with pytest.raises(QvrcError, match="Verb has 3 levels in the table, not 4"):
        compose("object Verb : FinSet 4\n" + BODY, schema)


def test_the_command(cli, tmp_path):
    table, body = tmp_path / "trials.csv", tmp_path / "body.qvr"
    pl.DataFrame(COLUMNS).write_csv(table)
    body.write_text(BODY)
    roles = ["--object", "verb=Verb", "--index", "verb=verb_idx"]
    roles += ["--covariate", "reading time=rt", "--observe", "answer=y"]
    assert cli("schema", table, *roles).stdout == "object Verb : FinSet 3\n"
    assert json.loads(cli("schema", table, *roles, "--format", "json").stdout) == {"Verb": 3}
    program = cli("schema", table, *roles, "--body", body).stdout
    inputs = json.loads(cli("inputs", "-", "--data", table, stdin=program).stdout)
    assert inputs["y"] == [1, 0, 0, 1, 1]
