import json
from pathlib import Path

import pytest

from bench import cases
from tests.processes.scripts import lacking

for package in ("aiocache", "cachebox", "cashews", "diskcache", "matplotlib", "theine"):
    pytest.importorskip(package, reason="needs the bench extra")


def saved(out):
    return json.loads((out / "results.json").read_text())


def test_every_case_is_listed():
    assert {path.stem for path in Path(cases.__file__).parent.glob("[!_]*.py")} == set(cases.CASES)


def test_every_case_runs_and_is_saved(start, trace, tmp_path):
    # Two halves at once, since much of the time goes on waiting.
    halves = {tmp_path / "even": cases.CASES[::2], tmp_path / "odd": cases.CASES[1::2]}
    runs = [
        start("suite", "--quick", "--traces", trace.parent, "--out", out, "--only", *names)
        for out, names in halves.items()
    ]
    measured, skipped = {}, []
    for run, out in zip(runs, halves, strict=True):
        output, errors = run.communicate()
        assert run.returncode == 0, errors
        assert "targets met" in output
        results = saved(out)
        assert results["hardware"]["cores"] and results["versions"]["diskcache"]
        for name, case in results["cases"].items():
            if name.startswith("server_") and "skipped" in case:
                assert case["skipped"].endswith(" is not installed")
                skipped.append(f"{name}: {case['skipped']}")
                continue
            assert case["quick"] and case["method"] and case["settings"] and case["tables"]
            assert all((out / plot).stat().st_size for plot in case["plots"])
        measured |= results["cases"]
    assert set(measured) == set(cases.CASES)
    for row in measured["hit_ratio"]["tables"][0]["rows"].values():
        assert 0 < row["tieredmem"] <= row["Belady"]
    if skipped:
        lacking(f"the other cases ran, but not {'; '.join(sorted(skipped))}")


def test_only_keeps_earlier_results(bench, tmp_path):
    earlier = {"hits": {"seconds": 1}, "incr": {"seconds": 2}, "hit_ratio": {"seconds": 3}}
    (tmp_path / "results.json").write_text(json.dumps({"cases": earlier}))
    output = bench("suite", "--quick", "--only", "incr", "hit_ratio", "--out", tmp_path)
    assert "skipped: it needs --traces" in output
    now = saved(tmp_path)["cases"]
    assert now["incr"]["checks"]
    assert {**now, "incr": earlier["incr"]} == earlier


def test_only_leaves_a_foreign_file_alone(bench, tmp_path):
    (tmp_path / "results.json").write_text("[]")
    assert "not a results file" in bench("suite", "--only", "incr", "--out", tmp_path, status=1)
    assert saved(tmp_path) == []
