"""Runs the `berth` command in this process, over manifests that a test gives."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import yaml

from berth.cli import main

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def pods(self):
        return {f"{pod['namespace']}/{pod['name']}": pod for pod in self.json["pods"]}

    @property
    def nodes(self):
        return {key: pod["node"] for key, pod in self.pods.items()}


def berth(*args, stdin=b""):
    out, err, status = io.StringIO(), io.StringIO(), None
    with (
        patch("sys.argv", ["berth", *map(str, args)]),
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as ending:
            status = ending.code
    return Result(status or 0, out.getvalue(), err.getvalue())


def over(files, *args, config=None):
    """Each file is text or a list of manifests. They are named 1.yaml, 2.yaml and so on."""
    with TemporaryDirectory() as folder:
        for number, file in enumerate(files, 1):
            path = Path(folder, f"{number}.yaml")
            path.write_text(file if isinstance(file, str) else yaml.safe_dump_all(file))
            args += ("-f", path)
        if config:
            Path(folder, "config").write_text(json.dumps(config))
            args += ("--config", Path(folder, "config"))
        result = berth(*args)
        result.err = result.err.replace(f"{folder}/", "")
        return result


def simulate(*files, config=None):
    return over(files, "simulate", "-o", "json", config=config)
