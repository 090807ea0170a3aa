import json

import numpy as np
import pytest
from scipy.signal import lfilter

from pidnn.errors import UsageError
from pidnn.identify.automatic import identify
from pidnn.identify.budget import Budget
from pidnn.logs.model_file import load_model, save_model

U = np.repeat(np.random.default_rng(0).uniform(20, 60, 100), 4)
Y = np.sqrt(lfilter([0, 0.2], [1, -0.8], U - 40) + 25)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    save_model(identify(U, Y, budget=Budget(0.3)).model, path)
    return path.read_text()


@pytest.mark.parametrize("family", ["auto", "nnfir", "rational", "ehh"])
def test_a_model_runs_the_same_after_saving(tmp_path, family):
    model = identify(U, Y, inputs=["Ventil °"], period=2.0, family=family, budget=Budget(0.3)).model
    save_model(model, tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert (loaded.inputs, loaded.period) == (("Ventil °",), 2.0)
    assert loaded.input_ranges.tolist() == [[U.min(), U.max()]]
    assert loaded.simulate(U, Y[:9]) == pytest.approx(model.simulate(U, Y[:9]))
    assert loaded.simulate(U) == pytest.approx(model.simulate(U))


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (["version"], 2, "format version 2"),
        (["format"], "other", "not a model"),
        (["stride"], 0, "damaged at stride"),
        (["outputs", 0, "spread"], float("nan"), "damaged"),
        (["members"], [], "add up to 1"),
        (["members", 0, "nodes", 0, "edges"], [[10**6, 0, 1.0]], "comes after it"),
        (["members", 0, "nodes", 0, "curve"], 99, "damaged"),
        (["members", 0, "output_slots"], [-1], "not a node"),
        (["members", 0, "taps", 0, 0], 5, "damaged"),
        (["members", 0, "anchors"], [[0.0] * 77], "differ in size"),
    ],
)
def test_a_damaged_file_is_refused_before_anything_runs(tmp_path, saved, where, value, message):
    content = part = json.loads(saved)
    for key in where[:-1]:
        part = part[key]
    part[where[-1]] = value
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(UsageError, match=message):
        load_model(tmp_path / "model.json")


@pytest.mark.parametrize(
    "content", [b"", b"\x80\x04K\x01.", b"[" * 100_000, b'{"format": "pid'], ids=range(4)
)
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(UsageError, match="not a model"):
        load_model(tmp_path / "model.json")
