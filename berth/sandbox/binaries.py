"""Finds etcd, the Kubernetes programs and helm, and fetches those that are missing.

A program in the folder KUBEBUILDER_ASSETS wins. Any other comes from conda-forge, once, into the
user's cache. Each package has a folder of its own, so nobody downloads helm to start a sandbox.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from berth.errors import UserError

KUBERNETES_VERSION = "1.34.3"

_SERVER = f"kubernetes-server=={KUBERNETES_VERSION}"
_PACKAGES = {
    "etcd": "etcd",
    "helm": "kubernetes-helm",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client=={KUBERNETES_VERSION}",
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


def binary(name: str) -> Path:
    """The path of a program, fetched first if need be. Do not call it from a running event loop."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and (found := shutil.which(name, path=assets)):
        return Path(found).absolute()
    return _installed(_PACKAGES[name], name) / "bin" / name


def _installed(package: str, program: str) -> Path:
    prefix = cache_folder() / package.replace("==", "-")
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "fetch.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():  # another process may have fetched it while this one waited
                shutil.rmtree(prefix, ignore_errors=True)
                print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
                asyncio.run(_fetch(package, prefix))
                complete.touch()
    except Exception as error:  # rattler's errors share no base class
        raise UserError(
            f"cannot fetch {package} from conda-forge: {error}. "
            f"To use your own copy, set KUBEBUILDER_ASSETS to a folder that holds {program}."
        ) from error
    return prefix


async def _fetch(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)
