import pytest

from tracecorr.infer import names


@pytest.mark.parametrize(
    "name, phase, meaning",
    [
        ("get_batch", "data", "data_loading"),
        ("## forward ##", "forward", "forward"),
        ("loss.backward", "backward", "backward"),
        ("opt_step", "optimizer", "compute"),
        ("encoderForward", None, "forward"),
        ("save_checkpoint", None, "checkpoint"),
        ("logging", None, "unknown"),
    ],
)
def test_one_word_explains_a_phase_but_only_a_whole_name_cuts_one(name, phase, meaning):
    assert (names.phase_of(name), names.meaning(name)) == (phase, meaning)


@pytest.mark.parametrize(
    "name, number, mentions",
    [
        ("iteration 7", 7, True),
        ("Step 0/100", 0, True),
        ("train_step", -1, True),
        ("Solver::advanceTimestep(double)", None, True),
        ("Step::solve(int)", None, False),
    ],
)
def test_names_of_steps(name, number, mentions):
    assert (names.step_mark(name), names.mentions_step(name)) == (number, mentions)
