"""Comparisons at equal tokens and at equal problems, and within k attempts."""

import csv
import dataclasses
import io
import json

import pytest
import scipy.stats

from jaxreflect import UserError, lab
from jaxreflect.lab.loading import load_arms
from jaxreflect.lab.result_file import write_arms
from jaxreflect.run.storage.logs import json_lines
from tests.helpers import ROOT, read_jsonl
from tests.lab.made_up import write_run, write_sweep

# Each is evaluated at every step. A step of `dear` samples twice the tokens for the same four problems.
CURVES = {
    "base": [[0.2, 0.3, 0.4, 0.5, 0.6], [0.2, 0.31, 0.42, 0.53, 0.64], [0.2, 0.29, 0.38, 0.47, 0.56]],
    "dear": [[0.2, 0.3, 0.40, 0.5, 0.61], [0.2, 0.3, 0.43, 0.5, 0.63], [0.2, 0.3, 0.37, 0.5, 0.565]],
    "sft": [[0.2, 0.3, 0.4, 0.5, 0.9], [0.2, 0.3, 0.4, 0.5, 0.91], [0.2, 0.3, 0.4, 0.5, 0.92]],
}
OPTIONS = {"base": {}, "dear": {"tokens": 200, "rollout.top_k": 3}, "sft": {"tokens": 0, "rollout.top_k": 4}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return [
        write_run(root / f"{arm}-seed-{seed}", curve, seed=seed, **OPTIONS[arm])
        for arm, curves in CURVES.items()
        for seed, curve in enumerate(curves)
    ]


def test_both_readings_stand_side_by_side_and_their_disagreement_is_said(runs):
    comparison = lab.compare(*runs)
    header, (_, dear, sft) = comparison.tables()[1]
    assert (header[1], header[4]) == ("At 400 tokens", "At 16 problems")
    assert (dear[3], dear[6]) == ("lower", "no clear difference")
    assert sft[1:4] == ["", "", ""] and sft[6] == "higher"
    warning = "The two readings disagree for dear: lower at equal tokens, but no clear difference at equal problems."
    assert list(comparison.warnings()) == [warning]
    assert warning in str(comparison) and warning in comparison.latex() and warning in lab.report(*runs).html
    assert "sft samples nothing" in str(comparison)
    line = list(csv.DictReader(io.StringIO(comparison.csv())))[1]
    assert (line["equal_tokens"], line["equal_tokens/verdict"], line["equal_problems"]) == ("400", "lower", "16")


@pytest.mark.parametrize(("at", "steps"), [("tokens", (2, 4)), ("problems", (4, 4)), ("step=1", (1, 1))])
def test_a_difference_is_the_paired_t_interval(runs, at, steps):
    own, base = ([curve[step] for curve in CURVES[arm]] for arm, step in zip(("dear", "base"), steps, strict=True))
    found = lab.difference(*runs, arm="dear", at=at)
    interval = scipy.stats.ttest_rel(own, base).confidence_interval()
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(tuple(interval))
    assert (found.value, found.baseline_value, found.seeds) == pytest.approx((sum(own) / 3, sum(base) / 3, 3))
    assert str(found) == f"{100 * found.mean:+.1f} ± {100 * found.margin:.1f}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arm": "deer"}, "Did you mean 'dear'"),
        ({"arm": "base"}, "is the baseline"),
        ({"arm": "sft", "at": "tokens"}, "sft has eval/accuracy for 0 seeds"),
        ({"arm": "dear", "metric": "eval/within@3"}, "Unknown metric"),
    ],
)
def test_a_difference_that_cannot_be_had_is_refused(runs, options, message):
    with pytest.raises(UserError, match=message):
        lab.difference(*runs, **options)


def test_a_line_between_distant_evaluations_gives_no_verdict(tmp_path):
    write_sweep(tmp_path, {"base": [0.6, 0.62, 0.61], "dear": [0.6, 0.63, 0.6]}, dear={"tokens": 200})
    assert lab.difference(tmp_path, arm="dear", at="tokens").verdict == "too few evaluations"
    assert "set until.tokens" in str(lab.compare(tmp_path)) and not list(lab.compare(tmp_path).warnings())


def test_a_shared_target_is_read_in_the_step_that_reached_it(tmp_path):
    until = {"until.tokens": 350, "until.problems": 16}
    base = write_run(tmp_path / "base", [0.2, 0.6], **until)
    dear = write_run(tmp_path / "dear", [0.2, 0.5, 0.7], tokens=200, **until)
    found = lab.difference(base, dear, arm="dear", at="tokens")
    assert (found.at, found.value, found.baseline_value) == ("tokens=350", 0.5, pytest.approx(0.6))
    # This run was not evaluated in step 2, which reached the target, so its later value must not stand for that.
    late = write_run(tmp_path / "late", [0.2, 1.0], tokens=200, **until)
    assert lab.difference(base, late, arm="late", at="tokens").value == pytest.approx(0.2 + 0.8 * 350 / 800)
    short = write_run(tmp_path / "short", [0.2, 0.3], tokens=50, **until)
    assert "has reached only 200 of the 350 tokens" in str(lab.compare(base, short))
    assert lab.compare(base, short).equal.places["tokens"] == "tokens=200"


def test_a_target_that_is_reached_as_the_weights_are_set_back_is_read_after_the_fine_tuning(tmp_path):
    until = {"until.tokens": 150, "until.problems": 8}
    base, rounds = (write_run(tmp_path / name, [0.2, 0.3, 0.2, 0.5, 0.7], **until) for name in ("base", "rounds"))
    lines = read_jsonl(rounds / "metrics.jsonl")
    tuning = [line | {"tokens/sampled": 0, "problems/seen": 0} for line in lines[3:]]
    (rounds / "metrics.jsonl").write_bytes(json_lines([*lines[:3], *tuning]))
    for at in ("tokens", "problems"):
        found = lab.difference(base, rounds, arm="rounds", at=at)
        assert (found.value, found.baseline_value) == pytest.approx((0.7, 0.2))


@pytest.mark.parametrize(
    ("extra", "total"), [({}, 16), ({"refill/batches": 2}, 48), ({"tuning/kept": 5}, 0), ({"problems/seen": 7}, 28)]
)
def test_a_stored_run_or_result_gets_a_count_of_problems(tmp_path, extra, total):
    [arm] = load_arms([write_run(tmp_path / "run", [0.1, 0.2], extra=extra, tokens=100 * bool(total))])
    [record] = arm.records
    assert record.total("problems") == total

    def older(columns):
        return {key: column for key, column in columns.items() if key != "problems"}

    stored = dataclasses.replace(record, training=older(record.training), evaluations=older(record.evaluations))
    write_arms(tmp_path / "old.json", [arm._replace(records=[stored])])
    assert "problems" not in json.loads((tmp_path / "old.json").read_text())["arms"]["run"]["runs"][0]["training"]
    assert load_arms([tmp_path / "old.json"])[0].records == [dataclasses.replace(record, run=None)]


def test_a_run_of_the_first_release_gets_a_count_of_problems():
    assert lab.compare(ROOT / "tests/released/format-1/trace").rows[0].totals["problems"] == 3 * 4


def test_success_within_k_attempts_is_compared_whatever_makes_the_retries(tmp_path):
    def told(second):
        return {"eval/told/second_accuracy": second, "eval/told/within@2": second}

    options = {
        "fresh": {"evaluated": {"eval/within@2": 0.5}},
        "plain": {"evaluated": told(0.6), "eval.retry_prompt": "Again."},
        "own": {"evaluated": told(0.8), "eval.retry_prompt": "Again.", "method": "erl"},
    }
    write_sweep(tmp_path, {name: [0.3, 0.4, 0.35] for name in (*options, "once")}, **options)
    rows = lab.compare(tmp_path).tables()[2].rows
    assert [row[:3] for row in rows] == [
        *(
            [*pair, "1"]
            for pair in zip([*options, "once"], ["independent", "plain", "its own", "not measured"], strict=True)
        ),
        ["fresh", "independent", "2"],
        ["plain", "plain", "2"],
        ["own", "its own", "2"],
    ]
    assert rows[-1][3:] == ["80.0 ± 0.0", "+30.0 ± 0.0, higher"] * 3
    assert lab.difference(tmp_path, arm="own", baseline="plain", metric="eval/within@2").mean == pytest.approx(0.2)
    mended = lab.difference(
        tmp_path, arm="own", baseline="own", metric="eval/within@2", baseline_metric="eval/accuracy"
    )
    assert mended.mean == pytest.approx(0.45)
