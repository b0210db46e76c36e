"""Whatever the analysis can return has its words."""

import dataclasses
import importlib
import pkgutil
import typing

import pytest

import tracecorr
from testkit.paths import SAMPLES
from tracecorr.analysis import detectors
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.diagnosis import diagnose
from tracecorr.analysis.verdict import Doubt
from tracecorr.reports import findings, predictions, signs

MODULES = [
    importlib.import_module(f"{detectors.__name__}.{each.name}")
    for each in pkgutil.iter_modules(detectors.__path__)
    if each.name != "signs"
]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__.split(".")[-1])
def test_each_detector_is_listed_and_its_evidence_is_worded(module):
    word = findings.describe
    listed = (*detectors.OF_ANY_JOB, *detectors.BESIDE_BLAME, *detectors.AFTER_BLAME)
    listed += (*detectors.OF_THE_REST, detectors.OF_UNTIMED_STEPS, *detectors.OF_WHOLE_RUN)
    assert module.detect in listed
    kinds = filter(dataclasses.is_dataclass, vars(module).values())
    own = [kind for kind in kinds if kind.__module__ == module.__name__]
    assert own
    assert not [kind for kind in own if word.dispatch(kind) is word.dispatch(object)]


def test_each_figure_of_a_sign_is_worded():
    assert set(signs.FIGURES) == set(typing.get_args(detectors.signs.Figure))


def test_each_doubt_has_a_sentence_of_its_own():
    job = Attribution(tracecorr.load(SAMPLES / "ddp-healthy"))
    # These two are worded from logs and batches, which this job lacks.
    reasons = set(Doubt) - {Doubt.NO_JOB, Doubt.ONE_LENGTH}
    said = {predictions.worded(job, reason).reason for reason in reasons}
    assert len(said) == len(reasons)
    assert all(sentence.endswith(".") for sentence in said)


def test_a_diagnosis_gives_the_figures_behind_a_finding():
    (loss,) = diagnose(Attribution(tracecorr.load(SAMPLES / "ddp-slow-data"))).losses
    assert (loss.rank_numbers, loss.evidence.cause) == ([2], "data_loading")
    assert loss.evidence.phases["data"].excess > 0
    assert loss.speedup > 1
