"""Pins all that a user's program may rely on. Lines are added to public.txt, and never removed.

To add them: python tests/test_public.py >> tests/public.txt
"""

import dataclasses
import inspect
import types
import typing
from pathlib import Path

import typer

import tracecorr
from testkit.commands import report_json
from testkit.paths import SAMPLES
from tracecorr.cli import app
from tracecorr.model.profiles import Profile
from tracecorr.model.report import Prediction
from tracecorr.model.schemas import EVENTS, SCHEMAS
from tracecorr.model.studies import Comparison
from tracecorr.model.warnings import CATALOGUE, RunWarning
from tracecorr.model.whereabouts import Whereabouts
from tracecorr_dashboards.pages import PAGES
from tracecorr_dashboards.view import View

PINNED = Path(__file__).with_name("public.txt")


def python():
    run = tracecorr.load(SAMPLES / "ddp-slow-data")
    calls = {name: getattr(tracecorr, name) for name in tracecorr.__all__}
    calls |= {
        "Run.events": run.events,
        "Run.to_pandas": run.to_pandas,
        "BucketSampler.set_epoch": tracecorr.BucketSampler([1], 1).set_epoch,
    }
    for name, call in calls.items():
        yield f"python {name}"
        if name not in ("InputError", "Report", "Run"):  # those come from us
            for at, each in enumerate(inspect.signature(call).parameters.values()):
                place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {at}"
                yield f"python {name}({each.replace(annotation=each.empty)}){place}"
    for name in ("world_size", "status", "manifest", "warnings"):
        yield from [f"python Run.{name}"] * hasattr(run, name)
    for name in SCHEMAS:
        yield from (f"table {name}.{f.name}: {f.type}" for f in getattr(run, name).schema)
    yield from (f"table events.{field.name}: {field.type}" for field in EVENTS)
    yield from (f"table critical_path.{name}" for name in tracecorr.critical_path(run))
    yield from (f"table summarize.{name}" for name in tracecorr.summarize(run))


def flags():
    for verb, command in typer.main.get_command(app).commands.items():
        yield f"command {verb}"
        for each in command.params:
            takes = "" if getattr(each, "is_flag", False) else " VALUE"
            for flag in (flag for flag in each.opts if flag.startswith("-")):
                yield f"command {verb} {flag}{takes}{'...' * each.multiple}"


def fields(path, kind):
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind is RunWarning:
        yield from (f"{path}.{name}" for name in RunWarning("missing_ranks", 1, ()).to_dict())
    elif dataclasses.is_dataclass(kind):
        for name, own in typing.get_type_hints(kind).items():
            yield from fields(f"{path}.{name}", own)
    elif origin in (typing.Union, types.UnionType):
        for own in inner:
            yield from fields(path, own)
    elif origin in (list, dict):
        yield from fields(path + ("[]" if origin is list else "{}"), inner[-1])
    elif origin is typing.Literal:
        yield from (f"{path}: {value!r}" for value in inner)
    elif kind is not type(None):
        yield f"{path}: {kind.__name__}"


def surface():
    answers = {"analyze": tracecorr.Report, "whatif": Prediction, "compare": Comparison}
    answers |= {"stacks": Whereabouts, "profile": Profile}
    return [
        *python(),
        *flags(),
        *(line for verb, kind in answers.items() for line in fields(f"json {verb} ", kind)),
        *(f"warning {code}" for code in CATALOGUE),
        *(f"dashboard ?page={page}" for page in PAGES),
        *(f"dashboard ?{field.name}" for field in dataclasses.fields(View)),
    ]


def test_nothing_pinned_is_gone_and_all_that_is_public_is_pinned():
    pinned, found = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - found, "programs written against a release rely on these"
    assert not found - pinned, "these will be kept for good: check their names, then pin them"


def test_the_command_prints_the_pinned_json():
    def keys(path, value):
        if isinstance(value, list):
            return {key for each in value for key in keys(path + "[]", each)}
        if isinstance(value, dict) and f"{path}{{}}" not in pinned:
            return {key for name, own in value.items() for key in keys(f"{path}.{name}", own)}
        return set() if value is None else {path + "{}" * isinstance(value, dict)}

    pinned = {line.partition(":")[0] for line in PINNED.read_text().splitlines()}
    printed = report_json(SAMPLES / "ddp-slow-data")
    assert printed.pop("schema") == 1
    found = keys("json analyze ", printed)
    assert "json analyze .findings[].speedup_if_fixed" in found
    assert found <= pinned


if __name__ == "__main__":
    known = set(PINNED.read_text().splitlines())
    print(*(line + "\n" for line in surface() if line not in known), sep="", end="")
