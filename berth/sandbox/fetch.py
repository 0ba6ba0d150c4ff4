"""Installs one conda package: `python -m berth.sandbox.fetch PACKAGE PREFIX`. A failure goes to stdout.

It has a process of its own because rattler's threads cannot be cancelled, and panic if the
interpreter ends under them.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path


async def _install(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
