"""tracecorr as a user installs it, away from the checkout. These download the dependencies."""

import shutil
import sys
import sysconfig
import venv

import pytest

from testkit.commands import execute
from testkit.paths import ROOT, TRAIN

pytestmark = pytest.mark.install


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included, as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    listing = execute("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT, check=True)
    for name in filter(None, listing.stdout.split("\0")):
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm all"
    execute("sh", "-c", f"git init -q && git add -A && {commit}", cwd=folder, check=True)
    return folder


def install(folder, requirement):
    venv.create(folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin" / "python"
    execute(*pip, "install", "--no-compile", requirement, check=True)
    return folder / "bin" / "tracecorr"


def borrow_torch(folder):
    """Puts this environment's packages on another's path. The editable tracecorr stays out."""
    site = next(folder.glob("lib/python*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_and_a_job_in_another_environment(repository, tmp_path, source):
    requirement = f"git+file://{repository}"
    if source == "wheel":
        execute(sys.executable, "-m", "build", "-o", tmp_path, repository, check=True)
        requirement = next(tmp_path.glob("*.whl"))
    tracecorr = install(tmp_path / "tool", requirement)
    shown = execute(tracecorr, "demo", cwd=tmp_path, check=True).stdout
    assert "recorded sample" in shown
    assert "Next: tracecorr dash" in shown
    assert "Rank 2 spends" in next(tmp_path.glob("tracecorr-runs/*/report.html")).read_text()
    assert "Rank 2 spends" in shown

    venv.create(tmp_path / "job")
    borrow_torch(tmp_path / "job")
    python = tmp_path / "job" / "bin" / "python"
    assert execute(python, "-c", "import tracecorr", cwd=tmp_path).returncode
    job = python, "-m", "torch.distributed.run", "--nproc-per-node", 2, TRAIN, "--slow", "1:data:30"
    assert "Rank 1 spends" in execute(tracecorr, "run", "--", *job, cwd=tmp_path).stderr

    borrow_torch(tmp_path / "tool")
    shown = execute(tracecorr, "demo", cwd=tmp_path, check=True).stdout
    assert "epoch 2" in shown
    assert "Rank 2 spends" in shown
