"""A loopback server that gives a fixed list of answers, in order, and then none."""

import asyncio
import functools
import json
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from common.kube.client import Client
from common.kube.credentials import Authenticator


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 60))

    return run


def write_kubeconfig(path, server="http://127.0.0.1:1", name="test", cluster=None, **user):
    document = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server} | (cluster or {})}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.write_text(json.dumps(document))
    return path


def status(code, message="no", **headers):
    return web.json_response(
        {"kind": "Status", "code": code, "message": message}, status=code, headers=headers
    )


async def hang(request):
    await asyncio.Event().wait()


class Script:
    """An answer is a response, a dict for JSON, or `async def(request)`."""

    def __init__(self, answers):
        self.answers, self.requests, self.times = list(answers), [], []
        self.exhausted = asyncio.Event()  # set by the first request past the end

    async def handle(self, request):
        self.requests.append(request)
        self.times.append(asyncio.get_running_loop().time())
        if not self.answers:
            self.exhausted.set()
            await hang(request)
        answer = self.answers.pop(0)
        if isinstance(answer, dict):
            return web.json_response(answer)
        return answer if isinstance(answer, web.Response) else await answer(request)


@asynccontextmanager
async def scripted(*answers, user=None, **options):
    """Yields a Client and the Script that answers it."""
    script = Script(answers)
    server = RawTestServer(script.handle)
    await server.start_server(shutdown_timeout=0.01)
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = write_kubeconfig(Path(folder, "config"), str(server.make_url("")), **user or {})
            async with Client(Authenticator(path), **options) as client:
                yield client, script
    finally:
        await server.close()
