import csv
import io
import shutil

import numpy as np
import pytest
import scipy.stats

from jaxreflect import UserError, lab
from jaxreflect.lab.estimates import estimate, paired
from jaxreflect.lab.folder import SweepFolder
from tests.lab.made_up import write_run, write_sweep

ENDS = {"base": [0.3, 0.5, 0.7], "better": [0.32, 0.53, 0.725], "noisy": [0.6, 0.4, 0.8], "worse": [0.1, 0.29, 0.51]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    twice = {"second_accuracy": 0.6, "wrong_to_wrong": 0.3, "wrong_to_right": 0.2, "right_to_wrong": 0.1}
    evaluated = {
        f"eval/told/{key}": value for key, value in (twice | {"right_to_right": 0.4, "first_accuracy": 0.525}).items()
    }
    better = {"tokens": 200, "evaluated": evaluated, "optimizer.learning_rate": 0.5}
    return write_sweep(tmp_path_factory.mktemp("sweep"), ENDS, better=better)


def test_the_paired_interval_is_scipys():
    found = paired(dict(enumerate(ENDS["noisy"])), dict(enumerate([*ENDS["base"], 0.0])))
    low, high = scipy.stats.ttest_rel(ENDS["noisy"], ENDS["base"]).confidence_interval()
    assert (found.mean - found.margin, found.mean + found.margin, found.seeds) == pytest.approx((low, high, 3))


def test_equal_arms_are_called_different_one_time_in_twenty():
    verdicts = [estimate(values).verdict for values in np.random.default_rng(0).normal(size=(4000, 3)).tolist()]
    assert verdicts.count("no clear difference") / 4000 == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("differences", [[0.5], [0.1, 0.1]])
def test_too_few_seeds_give_no_verdict(differences):
    assert estimate(differences).verdict == "too few seeds"


def test_pairing_shows_a_small_steady_gain_and_not_a_large_unsteady_one(folder):
    base, *others = lab.compare(folder).rows
    assert [row.difference.verdict for row in others] == ["higher", "no clear difference", "lower"]
    assert base.difference is None and base.result.margin > 0.4
    assert lab.compare(folder, baseline="better").rows[0].difference.verdict == "lower"


def test_at_equal_tokens_the_dearer_arm_has_taken_half_its_steps(folder):
    comparison = lab.compare(folder, at="tokens")
    assert comparison.at == "tokens=400"
    assert [row.result.mean for row in comparison.rows[:2]] == pytest.approx([0.5, (0.2 + 0.525) / 2])
    assert lab.compare(folder, at="mean").rows[0].result.mean == pytest.approx(0.35)
    assert "base has no such value for 3 of its seeds" in str(lab.compare(folder, at="tokens=600"))


def test_seconds_leave_out_compilation_and_evaluation(folder):
    assert lab.compare(folder).rows[1].totals == {"step": 4, "tokens": 800, "problems": 16, "seconds": 8}


def test_two_attempt_methods_get_their_four_rates(folder):
    [cells] = lab.compare(folder).tables()[2].rows
    assert [cell.partition(" ±")[0] for cell in cells] == ["better", "52.5", "60.0", "30.0", "20.0", "10.0", "40.0"]


def test_the_result_files_alone_give_the_same_table(folder, tmp_path):
    copy = shutil.copytree(folder / "results", tmp_path / "committed")
    assert str(lab.compare(copy)) == str(lab.compare(folder))
    assert "no run directory holds any" in lab.report(copy).html


def test_a_failed_seed_is_shown_and_left_out_of_the_pairs(tmp_path):
    comparison = lab.compare(write_sweep(tmp_path, {"a": [0.1, 0.2, 0.9], "b": [0.2, 0.4, None], "c": [None] * 3}))
    assert comparison.rows[1].difference[::2] == (pytest.approx(0.15), 2)
    assert "2 of 3" in str(comparison) and "b, seed 2, failed: It broke." in str(comparison)
    assert len(lab.figure(tmp_path).axes[0].lines) == 3 + 5  # A mean for each arm, and each finished seed.
    assert "0 of 3" in lab.report(tmp_path).html


def test_single_runs_that_differ_only_in_their_seed_are_one_arm(tmp_path):
    runs = [write_run(tmp_path / f"low-seed-{seed}", [0.1, 0.2], seed=seed) for seed in (0, 1)]
    runs.append(write_run(tmp_path / "high", [0.1, 0.3], **{"optimizer.learning_rate": 1}))
    assert [(row.arm.name, row.result.seeds) for row in lab.compare(*runs).rows] == [("low", 2), ("high", 1)]


def test_an_arms_name_stays_text_in_every_table(tmp_path):
    names = ["=cmd|' /C calc'!A0", "a;@SUM(1)", "<b>50% & $x_1$\n\\input{y}", "-1+2"]
    comparison = lab.compare(write_sweep(tmp_path, {name: [0.5 - index / 10] for index, name in enumerate(names)}))
    rows = list(csv.DictReader(io.StringIO(comparison.csv())))
    assert [row["arm"] for row in rows] == ["'" + names[0], "a;'@SUM(1)", names[2].replace("\n", " "), "'-1+2"]
    assert rows[1]["baseline"] == "'" + names[0] and float(rows[1]["difference"]) == pytest.approx(-0.1)
    assert r"=cmd\|" in comparison.markdown() and r"\<b\>50% \& \$x_1\$ \\input{y}" in comparison.markdown()
    assert r"\textless{}b\textgreater{}50\% \& \$x\_1\$ \textbackslash{}input\{y\}" in comparison.latex()
    assert "<b>" not in comparison._repr_html_()
    lab.figure(tmp_path).savefig(io.BytesIO())


def test_the_data_frame_has_a_row_for_each_arm_seed_and_step(folder):
    frame = lab.dataframe(folder)
    assert len(frame) == 4 * 3 * 5 and [key for key in frame if "config." in key] == ["config.optimizer.learning_rate"]
    last = frame[(frame.arm == "better") & (frame.step == 4)]
    assert list(last["eval/accuracy"]) == ENDS["better"] and set(last.tokens) == {800} and set(last.reward) == {1}


def test_the_figure_draws_each_arm_against_steps_tokens_and_seconds(folder):
    panels = lab.figure(folder, arms=["better"]).axes
    assert [panel.lines[0].get_xydata()[-1].tolist() for panel in panels] == [
        [x, pytest.approx(52.5)] for x in (4, 800, 8)
    ]


def test_seeds_have_their_own_lines_and_set_the_axis(tmp_path):
    [panel] = lab.figure(write_sweep(tmp_path, {"arm": [0.4, 0.6]}), axes=["step"]).axes
    assert [line.get_ydata()[-1] for line in panel.lines] == pytest.approx([50, 40, 60])
    assert 60 < panel.get_ylim()[1] < 65  # The interval of two seeds reaches 177.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "eval/acuracy"}, "Did you mean 'eval/accuracy'"),
        ({"baseline": "bass"}, "Did you mean 'base'"),
        ({"at": "tokens=many"}, "tokens=50000"),
    ],
)
def test_a_mistake_is_named(folder, options, message):
    with pytest.raises(UserError, match=message):
        lab.compare(folder, **options)


def test_other_folders_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="neither a run directory nor"):
        lab.compare(tmp_path)
    result = write_sweep(tmp_path, {"a": [0.5]}) / "results" / "a.seed-0.json"
    for content, message in [
        ("{", "damaged"),
        ('{"format_version": 2}', "newer"),
        ('{"format_version": 1}', "not the"),
    ]:
        result.write_text(content)
        with pytest.raises(UserError, match=message):
            lab.compare(tmp_path)


def test_a_result_from_before_steps_were_raised_is_not_compared(tmp_path):
    write_sweep(tmp_path, {"a": [0.2, 0.3], "b": [0.5, 0.6]}, b={"steps": 8})
    SweepFolder(tmp_path).register(lab.Sweep("smoke", {"a": {}, "b": {}}, 2, {"steps": 8}))
    assert [(len(row.arm.missing), row.difference) for row in lab.compare(tmp_path).rows] == [(2, None), (0, None)]


def test_arms_that_were_evaluated_on_other_problems_get_no_verdict(tmp_path):
    options = {"hard": {"data.train": "lab:hard"}, "few": {"data.train": "lab:size=9"}, "lab": {"data.train": "lab"}}
    write_sweep(tmp_path, {"lab": [0.5, 0.6], "hard": [0, 0], "few": [0.5, 0.6]}, **options)
    assert [row.verdict for row in lab.compare(tmp_path).rows[1:]] == [
        "other evaluation problems",
        "no clear difference",
    ]
