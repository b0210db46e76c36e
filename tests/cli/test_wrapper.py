"""`tracecorr run` must leave the job as it would have been."""

import contextlib
import errno
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import venv

import psutil
import pytest

import tracecorr
from testkit.answers import codes
from testkit.commands import TRACECORR, cli, environment, eventually, execute, python, record
from tracecorr.analysis.failures import silences
from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import sinks
from tracecorr_collectors.recorder import Recorder
from tracecorr_collectors.settings import Settings

STEPS = "import tracecorr\nfor _ in range({}): tracecorr.step()\n"
COUNT_SIGNALS = """
import signal, sys, time
seen = []
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda number, frame: seen.append(number))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.6)
sys.exit(40 + len(seen))
"""


def start(folder, code, **options):
    command = [*TRACECORR, "run", "-o", folder, "--", *python(code)]
    wrapper = subprocess.Popen(
        command, stdout=subprocess.PIPE, start_new_session=True, env=environment(), **options
    )
    assert wrapper.stdout.readline() == b"ready\n"
    return wrapper, psutil.Process(wrapper.pid).children(recursive=True)


def gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def test_streams_and_exit_status_pass_through(tmp_path):
    code = (
        STEPS.format(3)
        + "import sys; print(input()); print('to err', file=sys.stderr); sys.exit(7)"
    )
    done = record(tmp_path, *python(code), input="typed\n", check=False)
    assert (done.returncode, done.stdout) == (7, "typed\n")
    assert done.stderr.startswith("to err\n")
    assert "3 steps" in done.stderr
    assert tracecorr.load(tmp_path).status == "failed"


def test_the_jobs_own_options_are_not_ours(tmp_path):
    assert (
        cli("run", "-o", tmp_path, "echo", "-o", "--help", "--", "x").stdout == "-o --help -- x\n"
    )


def test_a_missing_command_is_127(tmp_path):
    done = record(tmp_path, "no-such-command", check=False)
    assert done.returncode == 127
    assert done.stderr == "tracecorr: cannot run no-such-command: No such file or directory\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_exactly_once(tmp_path, send, number):
    wrapper, children = start(tmp_path, COUNT_SIGNALS)
    send(wrapper.pid, number)
    assert wrapper.wait(60) == 41
    assert gone(children)


def test_ctrl_c_at_a_terminal_reaches_the_job_exactly_once(tmp_path):
    terminal, keyboard = pty.openpty()
    name = os.ttyname(keyboard)
    wrapper, _ = start(tmp_path, COUNT_SIGNALS, preexec_fn=lambda: os.open(name, os.O_RDWR))
    os.write(terminal, b"\x03")
    assert wrapper.wait(60) == 41


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_wrapper_dies_as_the_job_does_and_leaves_nothing(tmp_path, number):
    wrapper, children = start(tmp_path, "import time; print('ready', flush=True); time.sleep(99)")
    wrapper.send_signal(number)
    assert wrapper.wait(60) == -number
    eventually(lambda: gone(children))


def test_says_when_no_rank_reported_even_in_a_used_folder(sample):
    done = record(sample, sys.executable, "-I", "-c", "pass")
    assert "no rank ever reported" in done.stderr
    assert "STRAGGLER" not in done.stderr


def test_an_earlier_run_is_kept_whole_and_apart(tmp_path):
    record(tmp_path, *python(STEPS.format(3)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    record(tmp_path, *python(STEPS.format(5)))
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(tracecorr.load(tmp_path).steps) == 5
    assert len(tracecorr.load(tmp_path, attempt=0).steps) == 3
    assert "other_attempts" in codes(tracecorr.load(tmp_path))


def test_a_folder_that_cannot_be_written_does_not_stop_the_job(tmp_path):
    (tmp_path / "file").touch()
    done = record(tmp_path / "file" / "run", *python(STEPS.format(3) + "print('trained')"))
    assert done.stdout == "trained\n"
    assert "the job runs unrecorded" in done.stderr


def test_a_full_disk_stops_the_recording_and_not_the_job(tmp_path):
    if not shutil.which("unshare") or execute("unshare", "-m", "true").returncode:
        pytest.skip("needs a mount namespace")
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    script = (
        'mount -t tmpfs -o size=600k none "$1" && d=$1 k=$2 && shift 2 && "$@" && cp -r "$d" "$k"'
    )
    fill = f"import os; os.system('cat /dev/zero >{disk}/.filler 2>&-')\n"
    job = python(STEPS.format(50_000) + fill + "print('trained')")
    wrapped = [*TRACECORR, "run", "-o", disk, "--", *job]
    done = execute("unshare", "-m", "sh", "-c", script, "sh", disk, kept, *wrapped, check=True)
    assert done.stdout == "trained\n"
    assert done.stderr.count("No space left on device") == 1
    run = tracecorr.load(kept)
    assert 1000 < len(run.steps) < 50_000
    assert "log_cut_short" in codes(run)
    assert run.status == "completed"


@pytest.mark.parametrize("fault", ["agent.kill()", "agent.rlimit(psutil.RLIMIT_FSIZE, (0, 0))"])
def test_an_agent_that_dies_or_cannot_write_is_one_line_and_a_warning(tmp_path, fault):
    code = f"""
import glob, psutil, select, sys, time, tracecorr
from tracecorr_collectors import startup
tracecorr.step()
lifeline = startup.annotations_api._loop.lifeline
def holders(path):
    everyone = psutil.process_iter(["open_files"])
    return [p for p in everyone if path in [file.path for file in p.info["open_files"] or ()]]
while not (logs := glob.glob(sys.argv[1] + "/agent-*")) or open(logs[0], "rb").read(1) != b"t":
    time.sleep(0.01)
(agent,) = holders(logs[0])
{fault}
while not select.select([lifeline._connection], [], [], 0)[0]:
    lifeline.say("unrecorded")  # which it notes, until its log must grow
for _ in range(2):
    lifeline.next_check = 0
    tracecorr.step()
print("trained")
"""
    done = record(tmp_path, *python(code), tmp_path)
    assert done.stdout == "trained\n"
    assert done.stderr.count("the job runs on") == 1
    run = tracecorr.load(tmp_path)
    assert (run.status, len(run.steps)) == ("completed", 3)
    assert codes(run) == {"counters_off", "watchdog_off"}


def test_an_agent_with_no_room_leaves_no_empty_log(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(sinks, "file_system", lambda path: "ext4")
    monkeypatch.setattr(os, "posix_fallocate", full)
    Recorder(Settings(str(tmp_path), "launch")).open_as_agent("job")
    assert not list(tmp_path.iterdir())


def test_a_log_that_stopped_is_no_silence_when_the_job_is_interrupted(tmp_path, monkeypatch):
    code = """
import os, signal, time, tracecorr
from tracecorr_collectors import channels, startup
recorder = startup.annotations_api._loop.recorder
tracecorr.step(); tracecorr.step()
channels.Group(recorder, "0", [0]).collective(time.monotonic_ns(), "all_reduce", None, 4, 1)
recorder._sink._fail(OSError(28, "full"))
print("ready", flush=True)
time.sleep(600)
"""
    wrapper, _ = start(tmp_path, code)

    def noted(kind):
        with contextlib.suppress(InputError):
            return any(Log(log).notes[kind] for log in tmp_path.glob("agent-*"))

    eventually(lambda: noted("unrecorded"))
    wrapper.terminate()
    wrapper.communicate()
    monkeypatch.setattr(silences, "LEAST_SILENCE_NS", 0)
    monkeypatch.setattr(silences, "LEAST_STEPS_OF_SILENCE", 0)
    assert tracecorr.load(tmp_path).status == "failed"


@pytest.mark.parametrize(
    ("file_system", "status", "expected"),
    [("ext4", 0, set()), ("nfs", 0, set()), ("ext4", 3, {"log_cut_short"})],
)
def test_leaving_by_os_exit_is_no_kill(tmp_path, file_system, status, expected):
    code = f"import tracecorr_collectors.sinks as s; s.file_system = lambda path: {file_system!r}\n"
    code += STEPS.format(3) + f"import os, pickle; pickle.loads(pickle.dumps(os._exit))({status})"
    assert record(tmp_path, *python(code), check=False).returncode == status
    run = tracecorr.load(tmp_path)
    assert (len(run.steps), codes(run)) == (3, expected)


@pytest.mark.parametrize(("file_system", "pause"), [("ext4", 0), ("btrfs", 0), ("nfs", 1)])
def test_sigkill_loses_no_completed_record(tmp_path, file_system, pause):
    code = f"import tracecorr_collectors.sinks as s; s.file_system = lambda path: {file_system!r}\n"
    code += STEPS.format(20_000) + f"import os, time; time.sleep({pause}); os.kill(os.getpid(), 9)"
    assert record(tmp_path, *python(code), check=False).returncode == -9
    run = tracecorr.load(tmp_path)
    assert run.steps["step"].to_pylist() == list(range(20_000))
    assert (run.status, codes(run)) == ("failed", {"log_cut_short"})


def test_a_running_job_can_be_read(tmp_path):
    code = STEPS.format(4) + "print('ready', flush=True); input()"
    wrapper, _ = start(tmp_path, code, stdin=subprocess.PIPE)
    run = tracecorr.load(tmp_path)
    wrapper.communicate(b"\n")
    assert (run.status, len(run.steps), codes(run)) == ("running", 4, set())
    assert tracecorr.load(tmp_path).status == "completed"


def test_memory_stays_flat(tmp_path):
    code = (
        "import psutil\n"
        + (STEPS.format(100_000) + "print(psutil.Process().memory_info().rss)\n") * 3
    )
    first, _, last = map(int, record(tmp_path, *python(code), report=False).stdout.split())
    assert last - first < 1 << 20


def test_the_job_sees_its_own_path_modules_and_sitecustomize(tmp_path):
    venv.create(tmp_path / "bare")
    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    (tmp_path / "collectors.py").write_text("MINE = 2")
    code = (
        "import sys, sitecustomize, collectors, importlib.util as u\n"
        "print(sitecustomize.MINE, collectors.MINE, sys.path, u.find_spec('numpy'))"
    )
    job = tmp_path / "bare" / "bin" / "python", "-c", code
    options = {"env": {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path}
    plain = execute(*job, check=True, **options)
    assert plain.stdout.startswith("1 2 [")
    assert record(tmp_path / "run", *job, **options).stdout == plain.stdout


@pytest.mark.parametrize(
    "path",
    [
        "$PYTHONPATH",
        "/first:$PYTHONPATH:$PYTHONPATH",
        "$(echo $PYTHONPATH | tr : '\\n' | sort -r | paste -sd:)",
    ],
    ids=["as it is", "repeated", "reordered"],
)
def test_pythonpath_alone_carries_the_settings(tmp_path, path):
    launcher = f'exec env -i PYTHONPATH={path} "$@"'
    windows = [f"--profile-steps={at}:{at + 1}" for at in range(1000, 2000, 2)]
    folder = tmp_path / "a 'long' name: é"
    record(
        folder, "sh", "-c", launcher, "sh", *python(STEPS.format(3)), flags=windows, report=False
    )
    assert len(tracecorr.load(folder).steps) == 3


def test_the_inner_of_two_wrappers_records(tmp_path):
    inner = *TRACECORR, "run", "-o", tmp_path / "in", "--", *python(STEPS.format(3))
    record(tmp_path / ("out" * 80), *inner)
    assert len(tracecorr.load(tmp_path / "in").steps) == 3


def test_no_secret_reaches_the_run_folder(tmp_path):
    secrets = {"NCCL_DEBUG": "WARN", "NCCL_API_KEY": "hunter2", "OTHER": "hunter2"}
    record(tmp_path, *python(STEPS.format(1)), "--token", "hunter2", env=secrets)
    manifest = tracecorr.load(tmp_path).manifest
    assert manifest["environment"]["NCCL_DEBUG"] == "WARN"
    assert manifest["hardware"]["cpu_count"] == os.cpu_count()
    assert "hunter2" not in json.dumps(manifest)
    # Notes are cut into records, each closed by a byte of its own.
    assert not any(
        b"hunter2" in path.read_bytes().replace(b"\1", b"") for path in tmp_path.iterdir()
    )


def test_a_probes_fault_is_one_line_but_a_signal_handlers_exception_is_the_jobs(tmp_path):
    code = """
import signal, tracecorr
def handler(*_): raise TimeoutError
signal.signal(signal.SIGUSR1, handler)
class Name:
    def __init__(self, action): self.action = action
    def __str__(self): return self.action()
tracecorr.step()
try:
    with tracecorr.phase(Name(lambda: signal.raise_signal(signal.SIGUSR1))): pass
except TimeoutError:
    print("caught")
for _ in range(2):
    with tracecorr.phase(Name(lambda: 1 / 0)): print("ran")
"""
    done = record(tmp_path, *python(code))
    assert done.stdout == "caught\nran\nran\n"
    assert done.stderr.count("the annotations probe is off") == 1
    assert "probe_off" in codes(tracecorr.load(tmp_path))


def test_importing_tracecorr_is_light_and_its_calls_do_nothing_alone(tmp_path):
    code = """
import sys, tracecorr
tracecorr.step(); tracecorr.log(a=1)
with tracecorr.phase("x"): pass
print({"numpy", "pyarrow", "pandas", "torch", "rich", "typer"} & set(sys.modules))
"""
    assert execute(*python(code), cwd=tmp_path).stdout == "set()\n"
    assert not list(tmp_path.iterdir())
