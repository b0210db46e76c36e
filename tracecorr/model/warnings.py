"""The catalogue of all that can be dropped, repaired, guessed or left unmatched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tracecorr.model.coverage import FULL, Coverage

Severity = Literal["info", "warning", "error"]

# Part of the job is unseen.
_ERRORS = {
    "unreadable_file": "Files that could not be read were left out",
    "missing_ranks": (
        "Ranks have no data, so waits are lower bounds and the culprit may be among them"
    ),
    "probe_off": "A probe failed and was switched off",
    "device_time_missing": (
        "Most of a rank's collectives ran on a device whose times were not recorded"
    ),
    "kernels_missing": (
        "Traces of a GPU job hold no kernels, so only the hosts are seen; add CUDA activity to the "
        "profiler"
    ),
    "ranks_without_kernels": (
        "Ranks whose traces hold no kernels were left out; check that they profile CUDA activity, "
        "and that CUPTI starts there"
    ),
    "graphs_unseen": "What happens inside some CUDA graphs was not timed",
    "operator_unknown": (
        "The job communicates in ways that are not recorded, so waiting there passes for work; a "
        "profiler trace of all ranks shows it"
    ),
    "mpi_unseen": "The program uses MPI calls that are not recorded",
    "messages_unseen": (
        "Gloo's dumps leave out sends and receives, so a rank that waits in one looks absent"
    ),
    "ready_times_missing": (
        "Operations do not say when each rank was ready; record with HOROVOD_CACHE_CAPACITY=0"
    ),
    "process_set_unknown": (
        "Operations of a process set were left out with their steps, as the timeline does not say "
        "who is in the set"
    ),
    "kernels_may_wait": (
        "Kernels end nearly together on ranks that start them apart, so they may be waiting for "
        "each other; they count as compute"
    ),
    "graphs_opaque": (
        "CUDA graphs were traced whole, so any communication inside them counts as compute; "
        "capture with --cuda-graph-trace=node"
    ),
}
# These may change a figure.
_WARNINGS = {
    "simulated": "This run is simulated, and none of its times were measured on hardware",
    "dump_outdated": "Dumps that were written before their ranks stopped were left out",
    "progress_guessed": "Dumps do not say how far some ranks got in some groups",
    "processes_left_out": (
        "Processes that used a GPU but never communicated were not taken for ranks"
    ),
    "silence_passed": "No rank advanced for a while, and then the job went on",
    "allocator_retries": (
        "The CUDA allocator often ran short, and each time waited for the GPU and freed its cache"
    ),
    "out_of_memory_caught": "Allocations failed for lack of GPU memory, and the job went on",
    "gpu_lost": "GPUs stopped answering, as when one falls off the bus",
    "gpu_mig": "GPUs are split by MIG, which has no utilisation and shares power",
    "counters_off": "Some hardware counters were not recorded",
    "counters_left_out": "Counter logs were left out",
    "baseline_failed": "Runs of nccl-tests failed, so nothing is compared with them",
    "baseline_left_out": "Logs of nccl-tests were left out",
    "option_unused": "Options had nothing to apply to",
    "gpu_ranks_inferred": (
        "Ranks were put on GPUs by their CUDA device numbers; if CUDA_VISIBLE_DEVICES reordered "
        "them, give --gpu-ranks"
    ),
    "time_zone_inferred": (
        "Logs name no time zone, so the one that fits the job was taken; --time-zone sets it"
    ),
    "columns_unnamed": "Logs have no header, so only evident columns were read",
    "gpus_unnamed": "Logs do not say which GPU a line is of; query index too",
    "times_missing": (
        "Logs have no times to the second, so samples are drawn 1 s apart and energy is unknown"
    ),
    "counters_sparse": "Counter logs say little of the time that the job ran",
    "baseline_unnamed": "Logs of nccl-tests do not say their operation; put it in the file's name",
    "baseline_wrong": "nccl-tests found wrong values, so nothing is compared with those runs",
    "truncated_file": "Files are cut off; all before the cut was kept",
    "damaged_records": "Damaged records were skipped",
    "impossible_times": "Events with impossible times were dropped",
    "kernels_overrun": "Kernels whose durations ran past later work on their GPU were shortened",
    "launches_missing": (
        "Traces lack the calls that launch their kernels, so the host's phases cannot be placed on "
        "the GPU and were left out"
    ),
    "kernels_lost": (
        "Steps that lack the kernels which they launched do not count; the profiler's buffers may "
        "have filled"
    ),
    "unknown_category": "Events of categories that tracecorr does not know were left out",
    "requests_unfinished": "Non-blocking operations have no recorded completion, and were left out",
    "measurement_paused": (
        "Measurement was switched off for a time, and the steps around it were left out"
    ),
    "bytes_guessed": (
        "Collectives were taken not to use MPI_IN_PLACE; if they did, they are n/(n-1) as large"
    ),
    "locations_left_out": "Parts of the trace were left out",
    "rank_guessed": "Traces name no rank, so they were numbered in order of their names and GPUs",
    "several_devices": "A process uses several GPUs, and its GPU time is their union",
    "communication_inferred": (
        "Kernels that start apart on several ranks and end together were taken for communication"
    ),
    "groups_inferred": "The files do not list some process groups' members, so those were inferred",
    "files_left_out": (
        "Files that are another recording of the ranks were left out; analyse them on their own"
    ),
    "unknown_format": "Files in no format that tracecorr reads were left out",
    "profile_missing": "Profiler windows left no trace file",
    "profiler_gave_way": "The script runs its own profiler, so ours gave way",
    "profile_shortened": "Profiler windows lack steps that were asked for",
    "profiler_attached": (
        "CUPTI stayed attached after a profiler window, which may have slowed the later steps"
    ),
    "steps_sampled": "Timing every step would slow this job, so the figures are of a sample",
    "stacks_off": "Python stacks could not be sampled, so findings name no code",
    "records_dropped": "Records made before a process became a rank did not all fit",
    "log_cut_short": (
        "Logs stop without an exit record: the rank was killed, its disk was full, or its host "
        "cannot be heard from"
    ),
    "detail_dropped": "Old steps have lost their detail, to keep to --max-disk",
    "other_attempts": "The input holds more than one attempt or job",
    "unmatched_collectives": "Communications lack a partner and were left out",
    "mismatched_collectives": "Ranks entered different collectives at the same point",
    "await_unseen": "It is not known where the job waited for some communications",
    "replay_inexact": "Replay misses the measured time, so nothing is predicted",
    "causality_violations": "Operations that end before all their members began were left out",
    "clock_unaligned": "Too little ties some clocks to the others to bound their offset",
    "clock_not_shared": "Ranks that claim one clock disagree, so each was fitted alone",
    "clock_stepped": "Clocks were set during the run, and times near then may be off",
    "collector_overhead": "Recording took more than 1% of the step time",
}
# These change no figure.
_NOTES = {
    "steps_untimed": "Untimed steps whose waits are taken from the timed step most like them",
    "forward_inferred": (
        "The model runs inside compiled code, so forward is taken as the gap before backward"
    ),
    "columns_inferred": "Headers are home-made, so columns were read by their words",
    "lines_skipped": "Lines that hold no sample were skipped",
    "values_missing": "Some samples lack a value",
    "logging_paused": "Logging paused, and the pauses count for nothing",
    "counters_twice": "Counters were sampled twice, and the first source was kept",
    "repaired_events": "Invalid JSON was repaired",
    "unbalanced_regions": (
        "Regions that were never left end with their caller; those never entered were dropped"
    ),
    "counters_thinned": "Dense counters were thinned",
    "too_many_names": 'A trace has too many distinct names; the rest are "(other)"',
    "steps_renumbered": "Ranks count steps differently, and were renumbered to agree",
    "agent_off": "A host's agent did not start: no counters, clock probes or watchdog",
    "questions_off": "A host could not answer `tracecorr stacks` or `tracecorr profile`",
    "watchdog_off": "A host was not watched for hangs",
    "interrupted": "The job was told to stop, by Ctrl-C or a signal",
    "untraced_syncs": (
        "Time that ended just as a late rank arrived was taken for waiting that nothing recorded"
    ),
    "hang_assumed": (
        "A dump does not say how long its operations had waited, so the job is taken to be hung"
    ),
    "steps_inferred": "Steps were inferred from the pattern of communications or phases",
    "steps_chosen": "Only some of the job's steps were read",
    "read_in_windows": "The run is long, so it was analysed a window of steps at a time",
    "metric_skipped": "Metrics were neither numbers nor plain one-element tensors",
    "collectives_off": "Collectives were not recorded (--no-collectives)",
}
# Reports list them in this order, and some show only the first.
CATALOGUE = _ERRORS | _WARNINGS | _NOTES
# What a source cannot show if it has one of these problems.
_HIDDEN_BY = {
    Coverage.RANKS: {"unreadable_file", "missing_ranks"},
    Coverage.PROBES: {"probe_off"},
    Coverage.DEVICE_TIMES: {"device_time_missing"},
    Coverage.KERNELS: {"kernels_missing"},
    Coverage.GRAPHS: {"graphs_unseen"},
    Coverage.MPI_CALLS: {"mpi_unseen"},
    Coverage.ARRIVALS: {
        "operator_unknown",
        "messages_unseen",
        "ready_times_missing",
        "process_set_unknown",
        "graphs_opaque",
        "kernels_may_wait",
    },
    Coverage.COLLECTIVES: {"collectives_off"},
    Coverage.CLOCKS: {"clock_unaligned"},
    Coverage.SAMPLE_TIMES: {"times_missing"},
    Coverage.EXITS: {"log_cut_short"},
    Coverage.SEQUENCE: {"ready_times_missing", "process_set_unknown", "measurement_paused"},
}
MAX_DETAILS = 4


@dataclass(frozen=True)
class RunWarning:
    code: str
    count: int = 1
    details: tuple[str, ...] = ()

    @property
    def severity(self) -> Severity:
        return "error" if self.code in _ERRORS else "warning" if self.code in _WARNINGS else "info"

    @property
    def message(self) -> str:
        details = list(self.details[:MAX_DETAILS])
        if len(self.details) > MAX_DETAILS:
            details.append(f"and {len(self.details) - MAX_DETAILS} more")
        return CATALOGUE[self.code] + (f": {'; '.join(details)}." if details else ".")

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
    codes = {warning.code for warning in warnings}
    for part, problems in _HIDDEN_BY.items():
        if codes & problems:
            coverage &= ~part
    return coverage


def _summed(code: str, alike: Sequence[RunWarning]) -> RunWarning:
    details = dict.fromkeys(detail for warning in alike for detail in warning.details)
    return RunWarning(code, sum(warning.count for warning in alike), tuple(details))
