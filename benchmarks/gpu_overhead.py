"""What recording costs a job on the stand-in GPU, beside what tracecorr says that it costs.

The GPU's time is simulated; the hosts' time, and so that of our hooks, is real.
"""

import argparse
import statistics
import tempfile

import tracecorr
from testkit.real import gpus
from testkit.real.jobs import Jobs

# The job's arguments, and the stand-in's settings.
CASES = [
    *((f"{name} --one-queue", {}) for name in ("megatron-style", "megatron-core", "ddp")),
    *((f"{name} --one-queue", {}) for name in ("fsdp2", "tp-fsdp2", "zero3")),
    ("fsdp2", {}),
    ("experts --log-every 10", {"STANDIN_EVENT_US": "100"}),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    if reason := gpus.unavailable(gpus.NEWEST):
        parser.error(f"it {reason}")
    python = gpus.python(gpus.NEWEST)
    print("| job (simulated) | step | recorded / plain | range | reported |\n" + "|---" * 5 + "|")
    with Jobs(False, gpu_python=python) as plain, Jobs(True, gpu_python=python) as recorded:
        for case, settings in CASES:
            arguments, places = [*case.split(), "--steps", 32], [{"env": settings}] * gpus.RANKS
            ratios, reported = [], []
            for _ in range(options.pairs):
                with tempfile.TemporaryDirectory() as folder:
                    step_s = plain.run(gpus.RANKS, arguments, None, places)["step_s"]
                    result = recorded.run(gpus.RANKS, arguments, folder, places)
                    ratios.append(result["step_s"] / step_s)
                    reported.append(
                        tracecorr.analyze(tracecorr.load(folder)).job.collector_overhead
                    )
            name = " ".join([*(f"{name}={value}" for name, value in settings.items()), case])
            print(
                f"| `{name}` | {step_s * 1000:.0f} ms | {statistics.median(ratios):.3f} "
                f"| {min(ratios):.3f} to {max(ratios):.3f} | {statistics.median(reported):.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
