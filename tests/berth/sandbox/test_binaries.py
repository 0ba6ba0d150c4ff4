"""Finding and fetching programs, with a stand-in for the download, and the life of their processes."""

import fcntl
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from berth.errors import UserError
from berth.sandbox import binaries
from tests.cluster.cluster import wait


@pytest.fixture
def fetched(monkeypatch, tmp_path):
    def fetch(package, prefix, lock):
        fetched.append(package)
        (prefix / "bin").mkdir(parents=True)
        for program in ("helm", "kube-apiserver", "kube-scheduler"):
            (prefix / "bin" / program).touch()
        if fetched == ["kubernetes-helm"]:
            raise ConnectionError("the line dropped")

    fetched = []
    monkeypatch.setattr(binaries, "_fetch", fetch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    return fetched


def test_only_what_the_assets_lack_is_fetched_and_only_once(fetched, tmp_path):
    (tmp_path / "etcd").touch(mode=0o755)
    with ThreadPoolExecutor() as pool:
        found = list(
            pool.map(binaries.binary, ["etcd", "kube-apiserver", "kube-scheduler", "kube-apiserver"])
        )
    assert found[0] == tmp_path / "etcd"
    assert found[1] == tmp_path / "cache/berth/kubernetes-server-1.34.3/bin/kube-apiserver"
    assert fetched == ["kubernetes-server==1.34.3"]


def test_a_fetch_that_broke_off_says_so_and_starts_afresh(fetched):
    with pytest.raises(UserError, match=r"the line dropped.*KUBEBUILDER_ASSETS"):
        binaries.binary("helm")
    assert binaries.binary("helm").parent.is_dir()
    assert len(fetched) == 2


def test_a_program_that_was_cleaned_out_of_the_cache_is_fetched_again(fetched):
    binaries.binary("kube-apiserver").unlink()
    assert binaries.binary("kube-apiserver").exists()


@pytest.fixture
def rattler(monkeypatch, tmp_path):
    """The file that the fetching process will import in rattler's place."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    return tmp_path / "rattler.py"


def test_the_cause_of_a_failed_download_reaches_the_user(rattler):
    rattler.write_text("raise RuntimeError('no route\\nto the channel')")
    with pytest.raises(UserError, match="cannot fetch etcd from conda-forge: no route to the channel"):
        binaries.binary("etcd")


def test_ctrl_c_ends_a_download_whose_threads_cannot_be_stopped(rattler):
    rattler.write_text(
        "import sys, threading, time\n"
        "threading.Thread(target=time.sleep, args=[120]).start()\n"
        "print('downloading', file=sys.stderr, flush=True)\n"
        "time.sleep(120)\n"
    )
    with subprocess.Popen([sys.executable, "-m", "berth.cli", "sandbox"], stderr=subprocess.PIPE) as sandbox:
        assert b"downloading\n" in sandbox.stderr
        sandbox.send_signal(signal.SIGINT)
        assert sandbox.communicate(timeout=30)[1] == b"The sandbox is gone.\n"


def test_the_sandbox_points_at_a_slip_and_at_a_program_that_cannot_run(tmp_path, monkeypatch):
    for program in ("etcd", "kube-apiserver", "kube-controller-manager"):
        (tmp_path / program).touch(mode=0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    manifest = "apiVersion: v1\nkind: Node\nmetadata: {name: a}\nspec: {taint: []}\n"
    command = [sys.executable, "-m", "berth.cli", "sandbox", "-f", "-"]
    result = subprocess.run(command, input=manifest, capture_output=True, text=True)
    warning, _, error = result.stderr.splitlines()
    assert warning.startswith("warning: <stdin>:4: Node a: spec.taint: unknown field")
    assert (result.returncode, error) == (2, f"error: cannot run {tmp_path}/etcd: Exec format error")


def test_a_process_does_not_outlive_a_parent_that_is_killed(tmp_path):
    lock, log = tmp_path / "lock", tmp_path / "log"
    child = f"import fcntl, time; fcntl.flock(f := open({str(lock)!r}, 'w'), fcntl.LOCK_EX); time.sleep(120)"
    parent = (
        "import pathlib, sys; from berth.sandbox.control_plane import Process;"
        "kept = Process([sys.executable, '-c', sys.argv[1]], pathlib.Path(sys.argv[2])).start();"
        "print(flush=True); input()"
    )

    def locked():
        with lock.open("w") as file:
            try:
                return fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent, child, log], **pipes) as process:
        process.stdout.readline()
        wait(locked, "the child did not start")
        process.kill()
    wait(lambda: not locked(), "the child lives on")
