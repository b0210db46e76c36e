"""Runs a block of the plan for real, and says what its faults cost by the job's own timer."""

import contextlib
import dataclasses
import math
import os
import shutil
import statistics
import subprocess
import sys

from testkit.real import gpus, hosts
from testkit.real.fault_plan import LAYOUTS, MICRO_BATCHES, RANKS, STAGES, STEPS

WARMUP_STEPS = 2
# Of train.py's device time.
FORWARD, BACKWARD, OPTIMIZER = 0.3, 0.5, 0.1
CPU_MS = 12
GPU_MHZ = 1800
# A pipeline's stages wait for each other, which absorbs about this share of a step.
ABSORBED = 0.07


def unavailable(bed):
    if bed == "hosts":
        return hosts.unavailable(["tc"])
    if bed == "gpus" and not shutil.which("gcc"):
        return "needs gcc"
    if bed == "pinned" and (sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2):
        return "needs two cores to pin ranks to"
    return None


def record(jobs, block, folders, scratch):
    """Yields the truth about each run, the twin first. `folders` yields where to put them."""
    with contextlib.ExitStack() as stack:
        job = Job(block, scratch, stack)
        twin_folder = next(folders)
        twin_s = job.run_healthy(jobs, twin_folder)
        shared = {"layout": block.layout, "bed": block.bed}
        yield {"run": twin_folder.name, **shared, "faults": [], "step_s": twin_s}
        for faults in block.runs:
            folder = next(folders)
            step_s = job.run_faulty(jobs, folder, faults)
            speedup = mean_step_s(step_s) / mean_step_s(twin_s)
            yield {
                "run": folder.name,
                **shared,
                "faults": list(map(dataclasses.asdict, faults)),
                "twin": twin_folder.name,
                "speedup": speedup,
                "measured_size": (speedup - 1) / _share_of_steps(faults),
                "step_s": step_s,
            }


def mean_step_s(step_s):
    # The job's timer starts at the end of step 0.
    return statistics.mean(step_s[WARMUP_STEPS - 1 :])


def _share_of_steps(faults):
    timed = range(WARMUP_STEPS, STEPS)
    return statistics.mean(any(step in range(*fault.steps) for fault in faults) for step in timed)


class Job:
    """One block's job. Its faults are sized by what its healthy run measured."""

    def __init__(self, block, scratch, stack):
        self._block = block
        self._device_ms, flags = LAYOUTS[block.layout]
        self._stages = STAGES.get(block.layout)
        self._arguments = [*flags.split(), "--steps", STEPS, "--device-ms", self._device_ms]
        self._arguments += ["--micro-batches", MICRO_BATCHES, "--batch", 4, "--length", 32]
        self._places = [{} for _ in range(RANKS)]
        if block.bed == "gpus":
            self._driver = gpus.build_nvml(scratch)
            self._places = [self._gpu(rank) for rank in range(RANKS)]
        elif block.bed == "pinned":
            self._own_core, shared_core = sorted(os.sched_getaffinity(0))[:2]
            self._places = [{"cpus": [shared_core]} for _ in range(RANKS)]
            self._places[block.alone] = {"cpus": [self._own_core]}
            self._arguments += ["--cpu-ms", CPU_MS]
        elif block.bed == "hosts":
            self._hosts = stack.enter_context(hosts.Hosts(RANKS))
            self._places = [self._hosts.place(rank) for rank in range(RANKS)]
            self._arguments += ["--width", 192]

    def run_healthy(self, jobs, folder):
        step_s = jobs.run(RANKS, self._arguments, folder, self._places)["step_s"]
        self._step_ms = 1000 * mean_step_s(step_s)
        if self._block.bed == "hosts":
            self._step_bits = [8 * self._hosts.sent_bytes(at) / STEPS for at in range(RANKS)]
        return step_s

    def run_faulty(self, jobs, folder, faults):
        arguments, places = list(self._arguments), list(self._places)
        with contextlib.ExitStack() as stack:
            for fault in faults:
                arguments += self._plant(fault, places, stack)
            return jobs.run(RANKS, arguments, folder, places)["step_s"]

    def _plant(self, fault, places, stack):
        """Gives the fault's flags, or puts it in `places`, or starts it on `stack`."""
        ms = (fault.size + (ABSORBED if self._stages else 0)) * self._step_ms
        if fault.cause == "sequence_length":
            # The longest of n log-normal lengths is about exp(reach x sigma) times their mean.
            reach = 0.5 if self._block.layout == "grid" else 0.85
            sigma = math.log1p(ms / (self._device_ms * (FORWARD + BACKWARD))) / reach
            return ["--length-sigma", min(sigma, 1), "--seed", round(100 * fault.size)]
        if fault.cause == "stage_imbalance":
            return self._stretch(fault, ms, forward=FORWARD, backward=BACKWARD)
        if fault.cause == "gpu_throttling":
            slowdown = 1 + ms / (self._device_ms * (FORWARD + BACKWARD + OPTIMIZER))
            places[fault.ranks[0]] = self._gpu(fault.ranks[0], round(GPU_MHZ / slowdown))
            return self._stretch(fault, ms, forward=FORWARD, backward=BACKWARD, optimizer=OPTIMIZER)
        if fault.cause == "cpu_contention":
            # Each hog adds about the rank's own CPU time. The first only evens it with its peers.
            for _ in range(1 + math.ceil(ms / (1.25 * CPU_MS))):
                stack.enter_context(_hog(self._own_core))
            return []
        if fault.cause == "network":
            links = fault.ranks or range(RANKS)
            bits = max(self._step_bits[at] for at in links)
            stack.enter_context(self._hosts.throttled(dict.fromkeys(links, 1000 * bits / ms)))
            return []
        phase = fault.phase or fault.cause.removesuffix("_loading")
        if self._stages and phase not in ("forward", "backward"):
            # Between steps a later stage idles in the bubble, which would hide this much.
            stage = fault.ranks[0] % self._stages
            ms += stage * self._device_ms * (FORWARD + BACKWARD) / MICRO_BATCHES
        return self._stretch(fault, ms, **{phase: 1})

    @staticmethod
    def _stretch(fault, ms, **shares):
        steps, total = ":".join(map(str, fault.steps)), sum(shares.values())
        return [
            f"--slow={rank}:{phase}:{ms * share / total}:{steps}"
            for rank in fault.ranks
            for phase, share in shares.items()
        ]

    def _gpu(self, rank, throttled_mhz=None):
        """The stand-in library reads a GPU's state off its UUID."""
        state = f"1{throttled_mhz:03x}" if throttled_mhz else "0000"
        uuid = f"GPU-{state}0000-0000-0000-0000-{rank:012}"
        return {"env": {"CUDA_VISIBLE_DEVICES": uuid, **self._driver}}


@contextlib.contextmanager
def _hog(core):
    # It also stops by itself, should we be killed.
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    with subprocess.Popen([sys.executable, "-S", "-c", loop]) as process:
        try:
            os.sched_setaffinity(process.pid, [core])
            yield
        finally:
            process.kill()
