import pytest

from jaxreflect.run.symptoms import Watch

HEALTHY = {
    "updates/non_finite": 0,
    "below_cut_off": 0,
    "cut_off": 0.1,
    "flat_groups": 0.5,
    "rows/trained": 8,
    "reward": 0.5,
}


@pytest.mark.parametrize(
    ("changes", "step", "text"),
    [
        ({"flat_groups": 1}, 4, "rollout.group_size"),
        ({"flat_groups": 1, "cut_off": 0.9}, 4, "rollout.max_new_tokens"),
        ({"spans/failed": 1}, 4, "method.annotator"),
        ({"below_cut_off": 2}, 0, "rollout.cut_off_score"),
        ({"updates/non_finite": 1}, 0, "not finite"),
    ],
)
def test_a_symptom_is_reported_once_with_the_key_to_change(changes, step, text):
    watch = Watch()
    [(when, warning)] = [(index, own) for index in range(12) for own in watch(HEALTHY | changes)]
    assert when == step and text in warning


def test_flat_groups_are_no_symptom_if_they_pass_or_a_teacher_is_at_work():
    watch = Watch()
    assert not any(watch(HEALTHY | {"flat_groups": index % 4 != 0}) for index in range(12))
    assert not any(watch(HEALTHY | {"flat_groups": 1, "error_spans/kl": 0.3}) for _ in range(12))
