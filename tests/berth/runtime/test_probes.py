"""--metrics-bind-address."""

import socket

import pytest

from berth.errors import UserError
from berth.runtime.probes import parse_address, serve
from tests.common.kube.scripted import in_loop


@pytest.mark.parametrize(
    ("text", "address"),
    [(":8080", (None, 8080)), ("localhost:1", ("localhost", 1)), ("[::1]:80", ("::1", 80))],
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["8080", "localhost", ":http", ":0", ":65536", ":-1", ":²"])
def test_what_is_not_an_address(text):
    with pytest.raises(UserError, match="is not HOST:PORT"):
        parse_address(text)


@in_loop
async def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="cannot listen"):
        async with serve(f"127.0.0.1:{taken.getsockname()[1]}", str, bytes):
            pass
