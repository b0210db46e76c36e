"""What an export says about its capture: when, where, and as which of the launcher's tasks."""

from __future__ import annotations

import re
from pathlib import Path

import msgspec

from tracecorr.readers.formats.nsight.database import ID_MASK, Database
from tracecorr.readers.profiles.facts import valid_rank

# The innermost launcher comes first. Slurm's batch script has a task number too, but no step.
_TASKS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_TORCHRUN = re.compile(r"--(nnodes|node-rank)[= ](\d+)(?!\S)")
_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE")
# Older exports part variables with NUL, and newer ones with a semicolon.
_VARIABLE = re.compile(r"(?:^|[;\0])(\w+)=\"?([^;\0\"]*)")


class Session(msgspec.Struct):
    """Of the environment, which may hold secrets, only the launcher's numbers are kept."""

    start_ns: int | None
    # What the export added to every time, and how long the capture ran.
    shift_ns: int
    duration_ns: int | None
    host: str | None
    task: int | None
    tasks: int | None
    job: dict[str, str]
    report: str | None
    version: str | None
    gpus: list[str]


def read(database: Database) -> Session:
    def pairs(*tables: str) -> list[tuple[str, str]]:
        rows = (row for table in tables for row in database.rows(table, "name", "value"))
        return [(str(name), str(value)) for name, value in rows if value is not None]

    def number(table: str, column: str) -> int | None:
        values = (value for (value,) in database.rows(table, column))
        return next((v for v in values if isinstance(v, int) and 0 < v < 4e18), None)

    system = dict(pairs("TARGET_INFO_SYSTEM_ENV"))
    export = dict(pairs("EXPORT_META_DATA", "META_DATA_EXPORT"))
    capture = pairs("META_DATA_CAPTURE")
    given = [value for name, value in capture if name.endswith("_VARIABLE")]
    environment = dict(_VARIABLE.findall(";".join([system.get("DeviceEnvironment", ""), *given])))
    task, tasks = _task(environment, " ".join(v for name, v in capture if ":ARGUMENT_" in name))
    shift, report = export.get("EXPORT_CONFIG_TIME_SHIFT", ""), "EXPORT_PARAM_INPUT_FILE"
    return Session(
        start_ns=number("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"),
        shift_ns=int(shift) if re.fullmatch(r"-?[0-9]{1,19}", shift) else 0,
        duration_ns=number("ANALYSIS_DETAILS", "duration"),
        host=system.get("Hostname") or None,
        task=task,
        tasks=tasks,
        job={name: environment[name] for name in _JOBS if environment.get(name)},
        report=Path(export[report]).name if report in export else None,
        version=export.get("EXPORT_PRODUCT_VERSION"),
        gpus=[str(name) for (name,) in database.rows("TARGET_INFO_GPU", "name") if name],
    )


def _task(environment: dict[str, str], arguments: str) -> tuple[int | None, int | None]:
    """Which of the job's captures this is, and how many there are."""
    names = next((pair for pair in _TASKS if environment.keys() >= set(pair)), _TASKS[0])
    task, tasks = (valid_rank(environment.get(name)) for name in names)
    torchrun = dict(_TORCHRUN.findall(arguments.replace("_", "-")))
    if hosts := valid_rank(torchrun.get("nnodes")):
        launched = task if tasks == hosts else None
        return valid_rank(torchrun.get("node-rank", launched if hosts > 1 else 0)), hosts
    return task, tasks


def gpu_uuid(database: Database, pid: int, device: int | None, devices_used: int) -> str | None:
    """A device's number is the process's own, and changes with CUDA_VISIBLE_DEVICES."""
    if device is None:
        return None
    gpus = database.rows("TARGET_INFO_GPU", "id", "cuDevice", "uuid")
    seen = database.rows("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId", "uuid")
    own = [(gpu, uuid) for who, at, gpu, uuid in seen if (who, at) == (pid & ID_MASK, device)]
    if own:
        found = [uuid for gpu, _, uuid in gpus if gpu == own[0][0]] + [own[0][1]]
    else:  # the numbers can be trusted only if no GPU was hidden from the processes
        found = [uuid for _, at, uuid in gpus if at == device and devices_used == len(gpus)]
    uuid = next((each for each in found if isinstance(each, str) and each), None)
    return uuid and (uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid.lower()}")
