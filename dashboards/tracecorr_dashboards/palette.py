"""One colour for each meaning, from Okabe and Ito's set, which colour-blind readers tell apart.

They work on both themes, except INK, which the style sheet swaps.
"""

from __future__ import annotations

from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import GAPS, OTHER

CULPRIT, INK, PEER = "#D55E00", "rgb(36, 41, 51)", "#98A2B0"
# WAITING is the time for which a rank is blocked. WAIT is all of it, hidden behind work or not.
WAITING, WAIT = "exposed wait", "wait"
TRANSFER, UNMATCHED, UNTIMED = "transfer", "other communication", "waits not timed"
NO_PHASE, OTHER_PHASE = "no phase", "other phases"
KINDS = {
    "data": "#E69F00",
    "forward": "#56B4E9",
    "backward": "#0072B2",
    "optimizer": "#009E73",
    OTHER_PHASE: "#E3D534",
    NO_PHASE: "#CBD2DB",
    WAITING: "#CC79A7",
    TRANSFER: "#667085",
    UNMATCHED: PEER,
}
# The timeline has these too.
LANES = {**KINDS, WAIT: "#E8BBD4", UNTIMED: "#A89F91"}
# Of an epoch.
PARTS = {
    "init": "#8C6D31",
    "data": KINDS["data"],
    "compute": "#2B93CE",
    "communication": KINDS[TRANSFER],
    "waiting": KINDS[WAITING],
    "evaluation": KINDS[OTHER_PHASE],
    "checkpoint": "#44307A",
    OTHER: KINDS[NO_PHASE],
}
OPERATOR, KERNEL = "#C9B99B", "#9CCBBB"


def kind_of(label: str) -> str:
    """Of a phase, by its name."""
    if label == OTHER or label in GAPS:
        return NO_PHASE
    meaning = causes.meaning(label)
    if meaning == "compute" and "optim" in label.lower():
        return "optimizer"
    return {"data_loading": "data", "forward": "forward", "backward": "backward"}.get(
        meaning, OTHER_PHASE
    )


def text_on(colour: str) -> str:
    dark = KINDS["backward"], KINDS["optimizer"], KINDS[TRANSFER], CULPRIT
    return "#fff" if colour in dark else "#15181d"


def tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def ramp(colour: str) -> list[tuple[int, str]]:
    """From the page's own background, so that "more" is "stronger" in both themes."""
    return [(0, tint(colour, 0.05)), (1, tint(colour, 1))]
