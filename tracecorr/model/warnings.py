"""The catalogue of all that can be dropped, repaired, guessed or left unmatched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tracecorr.model.coverage import FULL, Coverage

# "info" changes no figure; "warning" may; "error" means that part of the job is unseen.
Severity = Literal["info", "warning", "error"]


class Problem(NamedTuple):
    severity: Severity
    text: str
    # What a source with this problem cannot show.
    hides: Coverage = ~FULL


# Reports list them in this order, and some show only the first.
CATALOGUE = {
    "unreadable_file": Problem(
        "error", "Files that could not be read were left out", Coverage.RANKS
    ),
    "missing_ranks": Problem(
        "error",
        "Ranks have no data, so waits are lower bounds and the culprit may be among them",
        Coverage.RANKS,
    ),
    "probe_off": Problem("error", "A probe failed and was switched off", Coverage.PROBES),
    "device_time_missing": Problem(
        "error",
        "Most of a rank's collectives ran on a device whose times were not recorded",
        Coverage.DEVICE_TIMES,
    ),
    "graphs_unseen": Problem(
        "error", "What happens inside some CUDA graphs was not timed", Coverage.GRAPHS
    ),
    "operator_unknown": Problem(
        "error",
        "The job communicates through operators that are not recorded, so waiting in them passes "
        "for work",
        Coverage.ARRIVALS,
    ),
    "mpi_unseen": Problem(
        "error", "The program uses MPI calls that are not recorded", Coverage.MPI_CALLS
    ),
    "messages_unseen": Problem(
        "error",
        "Gloo's dumps leave out sends and receives, so a rank that waits in one looks absent",
        Coverage.ARRIVALS,
    ),
    "ready_times_missing": Problem(
        "error",
        "Operations do not say when each rank was ready; record with HOROVOD_CACHE_CAPACITY=0",
        Coverage.ARRIVALS | Coverage.SEQUENCE,
    ),
    "graphs_opaque": Problem(
        "error",
        "CUDA graphs were traced whole, so any communication inside them counts as compute; "
        "capture with --cuda-graph-trace=node",
        Coverage.ARRIVALS,
    ),
    "progress_guessed": Problem(
        "warning", "Dumps do not say how far some ranks got in some groups"
    ),
    "processes_left_out": Problem(
        "warning", "Processes that used a GPU but never communicated were not taken for ranks"
    ),
    "silence_passed": Problem("warning", "No rank advanced for a while, and then the job went on"),
    "gpu_lost": Problem("warning", "GPUs fell off the bus during the run"),
    "gpu_mig": Problem(
        "warning", "GPUs are split by MIG, which has no utilisation and shares power"
    ),
    "counters_off": Problem("warning", "Some hardware counters were not recorded"),
    "counters_left_out": Problem("warning", "Counter logs were left out"),
    "baseline_left_out": Problem("warning", "Logs of nccl-tests were left out"),
    "option_unused": Problem("warning", "Options had nothing to apply to"),
    "gpu_ranks_inferred": Problem(
        "warning",
        "Ranks were put on GPUs by their CUDA device numbers; if CUDA_VISIBLE_DEVICES reordered "
        "them, give --gpu-ranks",
    ),
    "time_zone_inferred": Problem(
        "warning",
        "Logs name no time zone, so the one that fits the job was taken; --time-zone sets it",
    ),
    "columns_unnamed": Problem("warning", "Logs have no header, so only evident columns were read"),
    "gpus_unnamed": Problem("warning", "Logs do not say which GPU a line is of; query index too"),
    "times_missing": Problem(
        "warning",
        "Logs have no times to the second, so samples are drawn 1 s apart and energy is unknown",
        Coverage.SAMPLE_TIMES,
    ),
    "counters_sparse": Problem("warning", "Counter logs say little of the time that the job ran"),
    "baseline_unnamed": Problem(
        "warning", "Logs of nccl-tests do not say their operation; put it in the file's name"
    ),
    "baseline_wrong": Problem("warning", "nccl-tests found wrong values in its results"),
    "truncated_file": Problem("warning", "Files are cut off; all before the cut was kept"),
    "damaged_records": Problem("warning", "Damaged records were skipped"),
    "impossible_times": Problem("warning", "Events with impossible times were dropped"),
    "requests_unfinished": Problem(
        "warning", "Non-blocking operations have no recorded completion, and were left out"
    ),
    "measurement_paused": Problem(
        "warning",
        "Measurement was switched off for a time, and the steps around it were left out",
        Coverage.SEQUENCE,
    ),
    "bytes_guessed": Problem(
        "warning",
        "Collectives were taken not to use MPI_IN_PLACE; if they did, they are n/(n-1) as large",
    ),
    "locations_left_out": Problem("warning", "Parts of the trace were left out"),
    "rank_guessed": Problem(
        "warning", "Traces name no rank, so they were numbered in order of their names and GPUs"
    ),
    "several_devices": Problem(
        "warning", "A process uses several GPUs, and its GPU time is their union"
    ),
    "groups_inferred": Problem(
        "warning", "The files do not list some process groups' members, so those were inferred"
    ),
    "files_left_out": Problem(
        "warning",
        "Files that are another recording of the ranks were left out; analyse them on their own",
    ),
    "unknown_format": Problem("warning", "Files in no format that tracecorr reads were left out"),
    "profile_missing": Problem("warning", "Profiler windows left no trace file"),
    "profiler_gave_way": Problem("warning", "The script runs its own profiler, so ours gave way"),
    "profile_shortened": Problem("warning", "Profiler windows lack steps that were asked for"),
    "profiler_attached": Problem(
        "warning",
        "CUPTI stayed attached after a profiler window, which may have slowed the later steps",
    ),
    "steps_sampled": Problem(
        "warning",
        "With CUDA_DEVICE_MAX_CONNECTIONS=1, timing every step would hold back this job's "
        "prefetches, so the figures are of a sample",
    ),
    "records_dropped": Problem(
        "warning", "Records made before a process became a rank did not all fit"
    ),
    "log_cut_short": Problem(
        "warning",
        "Logs stop without an exit record: the rank was killed, its disk was full, or its host "
        "cannot be heard from",
        Coverage.EXITS,
    ),
    "other_attempts": Problem("warning", "The input holds more than one attempt or job"),
    "unmatched_collectives": Problem("warning", "Communications lack a partner and were left out"),
    "mismatched_collectives": Problem(
        "warning", "Ranks entered different collectives at the same point"
    ),
    "await_unseen": Problem(
        "warning", "It is not known where the job waited for some communications"
    ),
    "replay_inexact": Problem(
        "warning", "Replay misses the measured time, so nothing is predicted"
    ),
    "causality_violations": Problem(
        "warning", "Operations that end before all their members began were left out"
    ),
    "clock_unaligned": Problem(
        "warning",
        "Too little ties some clocks to the others to bound their offset",
        Coverage.CLOCKS,
    ),
    "clock_not_shared": Problem(
        "warning", "Ranks that claim one clock disagree, so each was fitted alone"
    ),
    "clock_stepped": Problem(
        "warning", "Clocks were set during the run, and times near then may be off"
    ),
    "collector_overhead": Problem("warning", "Recording took more than 1% of the step time"),
    "forward_inferred": Problem(
        "info",
        "The model runs inside compiled code, so forward is taken as the gap before backward",
    ),
    "columns_inferred": Problem(
        "info", "Headers are home-made, so columns were read by their words"
    ),
    "lines_skipped": Problem("info", "Lines that hold no sample were skipped"),
    "values_missing": Problem("info", "Some samples lack a value"),
    "logging_paused": Problem("info", "Logging paused, and the pauses count for nothing"),
    "counters_twice": Problem("info", "Counters were sampled twice, and the first source was kept"),
    "repaired_events": Problem("info", "Invalid JSON was repaired"),
    "unbalanced_regions": Problem(
        "info",
        "Regions that were never left end with their caller; those never entered were dropped",
    ),
    "counters_thinned": Problem("info", "Dense counters were thinned"),
    "too_many_names": Problem(
        "info", 'A trace has too many distinct names; the rest are "(other)"'
    ),
    "steps_renumbered": Problem(
        "info", "Ranks count steps differently, and were renumbered to agree"
    ),
    "agent_off": Problem(
        "info", "A host's agent did not start: no counters, clock probes or watchdog"
    ),
    "watchdog_off": Problem("info", "A host was not watched for hangs"),
    "interrupted": Problem(
        "info", "The job was told to stop, by Ctrl-C or a signal, so no rank is at fault"
    ),
    "untraced_syncs": Problem(
        "info",
        "Gaps that end at one instant on several ranks were taken for unrecorded collectives",
    ),
    "hang_assumed": Problem(
        "info",
        "A dump does not say how long its operations had waited, so the job is taken to be hung",
    ),
    "steps_inferred": Problem(
        "info", "Steps were inferred from the pattern of communications or phases"
    ),
    "metric_skipped": Problem("info", "Metrics were neither numbers nor plain one-element tensors"),
    "collectives_off": Problem(
        "info", "Collectives were not recorded (--no-collectives)", Coverage.COLLECTIVES
    ),
}
MAX_DETAILS = 4


@dataclass(frozen=True)
class RunWarning:
    code: str
    count: int = 1
    details: tuple[str, ...] = ()

    @property
    def severity(self) -> Severity:
        return CATALOGUE[self.code].severity

    @property
    def message(self) -> str:
        details = list(self.details[:MAX_DETAILS])
        if len(self.details) > MAX_DETAILS:
            details.append(f"and {len(self.details) - MAX_DETAILS} more")
        return CATALOGUE[self.code].text + (f": {'; '.join(details)}." if details else ".")

    def to_dict(self) -> dict[str, object]:
        return {
            "code": self.code,
            "severity": self.severity,
            "count": self.count,
            "message": self.message,
        }


def warn(code: str, detail: str = "", count: int = 1) -> list[RunWarning]:
    """A list to add to others: empty when the count is 0."""
    if code not in CATALOGUE:
        raise KeyError(code)
    return [RunWarning(code, int(count), (detail,) if detail else ())] if count else []


def warn_each(code: str, details: Iterable[object]) -> list[RunWarning]:
    return [warning for detail in details for warning in warn(code, str(detail))]


def merge(warnings: Iterable[RunWarning]) -> tuple[RunWarning, ...]:
    """One warning a code, the gravest first."""
    by_code: dict[str, list[RunWarning]] = {code: [] for code in CATALOGUE}
    for warning in warnings:
        by_code[warning.code].append(warning)
    return tuple(_summed(code, alike) for code, alike in by_code.items() if alike)


def coverage_left(warnings: Iterable[RunWarning], coverage: Coverage = FULL) -> Coverage:
    for warning in warnings:
        coverage &= ~CATALOGUE[warning.code].hides
    return coverage


def _summed(code: str, alike: Sequence[RunWarning]) -> RunWarning:
    details = dict.fromkeys(detail for warning in alike for detail in warning.details)
    return RunWarning(code, sum(warning.count for warning in alike), tuple(details))
