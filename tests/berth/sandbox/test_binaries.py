"""Finding and fetching programs, with a stand-in for the download, and the life of their processes."""

import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from berth.errors import UserError
from berth.sandbox import binaries
from tests.cluster.cluster import wait


@pytest.fixture
def fetched(monkeypatch, tmp_path):
    async def fetch(package, prefix):
        fetched.append(package)
        (prefix / "bin").mkdir(parents=True)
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
