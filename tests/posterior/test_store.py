import csv
import io
from html.parser import HTMLParser

import h5py
import numpy as np
import polars as pl
import pytest
import xarray

from qvrc.posterior.fit import Fit

LEVELS = ["=1+1", "<script>alert(1)</script>", 'a "b"\nc', "x/y", "$\\frac{$", "日本語", "#{"]


@pytest.fixture(scope="module")
def awkward(staged, tmp_path_factory):
    """A fit whose names clash with NetCDF's and qvrc's, and whose labels look like code."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "mean": rng.normal(size=42),
            "draw": rng.normal(size=42),
            "chain": LEVELS * 6,
            "=<b>/f": np.repeat(LEVELS, 6),
        }
    )
    path = tmp_path_factory.mktemp("store") / "awkward.nc"
    formula = "mean ~ draw + `=<b>/f` + (draw | chain)"
    fit = staged(formula, table, draws=60, save=("log_likelihood", "posterior_predictive"))
    fit.save(path)
    return fit, path


def test_xarray_and_arviz_read_the_file(awkward):
    import arviz_stats

    fit, path = awkward
    with xarray.open_datatree(path) as tree:
        xarray.testing.assert_equal(tree, fit.to_datatree())
        effect = tree.posterior[fit.recipe.groups[0].effects[0].name]
        assert effect.dims[:2] == ("chain", "draw")
        assert list(effect[effect.dims[2]].values) == sorted(LEVELS)
        assert tree.sample_stats["diverging"].dtype == bool
        assert tree.attrs["program"] == fit.qvr_source
        assert tree.attrs["seed"] == 0
        theirs = arviz_stats.summary(tree, var_names=["sigma"], round_to="none")
    assert theirs["ess_bulk"].item() == pytest.approx(fit.summary("sigma")["ess_bulk"].item())


def test_the_file_gives_what_the_fit_gave(awkward):
    fit, path = awkward
    opened = Fit.open(path)
    assert opened.summary(all=True).equals(fit.summary(all=True))
    assert opened.predict().equals(fit.predict())
    assert opened.predict()["chain"].to_list() == LEVELS * 6
    assert {"mean", "mean.data"} <= set(opened.predict().columns)


def test_saved_likelihoods_are_the_densities(line, points):
    from scipy.stats import norm

    fit = line(*points, draws=20, save=["log_likelihood"])
    mean = fit.values["a"][..., None] + fit.values["b"][..., None] * points[0]
    np.testing.assert_allclose(fit.to_datatree().log_likelihood["y"], norm.logpdf(points[1], mean))


def test_no_csv_cell_is_a_spreadsheet_formula(cli, awkward):
    for command in (["predict"], ["summary", "--all", "--format", "csv"]):
        text = cli(command[0], awkward[1], *command[1:]).stdout
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=")]
        assert any('a "b"\nc' in cell for cell in cells)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_shows_labels_as_text(cli, awkward, tmp_path):
    cli("report", awkward[1], "-o", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "b", "link"} & set(page.tags)
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    assert page.tags.count("img") == 4
    assert "Not shown" not in page.text
    for shown in (LEVELS[1], "日本語", "sensitivity_prior", "elpd_loo", "observe "):
        assert shown in page.text


def edited(path, folder, **attributes):
    copy = folder / "edited.nc"
    copy.write_bytes(path.read_bytes())
    with h5py.File(copy, "r+") as file:
        file.attrs.update(attributes)
    return copy


def test_a_newer_format_is_refused(cli, awkward, tmp_path):
    result = cli("summary", edited(awkward[1], tmp_path, qvrc_format=2), status=1)
    assert "has format 2, and this qvrc reads format 1" in result.stderr


def test_code_in_a_file_is_not_run(cli, awkward, tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path / 'ran'}').touch()"
    source = awkward[0].qvr_source
    in_recipe = source.replace('"variable":"draw"', f'"variable":"{code}"')
    assert in_recipe != source
    for attributes in ({"program": code}, {"program": in_recipe}, {"qvrc_layout": code}):
        cli("predict", edited(awkward[1], tmp_path, **attributes), "--grid", "draw", status=1)
    assert not (tmp_path / "ran").exists()


def test_other_files_get_a_message(cli, awkward, tmp_path):
    content = awkward[1].read_bytes()
    for broken in (b"", b"x,y\n1,2\n", content[: len(content) // 2]):
        (tmp_path / "broken.nc").write_bytes(broken)
        assert "not a whole NetCDF" in cli("summary", tmp_path / "broken.nc", status=1).stderr
    xarray.Dataset({"x": ("row", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    assert "not written by" in cli("summary", tmp_path / "other.nc", status=1).stderr
    assert "no such file" in cli("summary", tmp_path / "absent.nc", status=1).stderr


def test_a_fit_can_be_piped_and_is_never_overwritten(cli, awkward):
    path = awkward[1]
    assert cli("summary", "-", stdin=path.read_bytes()).stdout == cli("summary", path).stdout
    assert "also an input" in cli("predict", path, "-o", path, status=1).stderr
