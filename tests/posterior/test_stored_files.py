"""Files of format 1 must open in every later release. Add to golden/stored; never renew it."""

import numpy as np
import pytest
import xarray

import qvrc


@pytest.fixture(params=["mammals", "wine"])
def stored(request, root, example_data):
    """The program, its fit and its table."""
    path = root / "golden" / "stored" / request.param
    return path.with_suffix(".qvr"), path.with_suffix(".nc"), example_data / f"{request.param}.csv"


def test_a_stored_program_binds_as_it_did(stored):
    program, fit, table = stored
    found = qvrc.host_data(program, table)
    with xarray.open_datatree(fit) as tree:
        assert tree.attrs["qvrc_format"] == 1
        then = {**tree.constant_data.data_vars, **tree.observed_data.data_vars}
        assert found.keys() == then.keys()
        for name, values in then.items():
            np.testing.assert_allclose(found[name], values, atol=1e-12, err_msg=name)


def test_a_stored_fit_is_summarised_and_predicts(stored):
    program, path, table = stored
    fit = qvrc.Fit.open(path)
    assert fit.qvr_source == program.read_text(encoding="utf-8")
    with xarray.open_datatree(path) as tree:
        coefficient = next(name for name in tree.posterior.data_vars if name.startswith("beta_"))
        expected = tree.posterior[coefficient].mean().item()
    assert fit.summary(coefficient)["mean"].item() == pytest.approx(expected)
    np.testing.assert_allclose(fit.predict(table)["mean"], fit.predict()["mean"])
