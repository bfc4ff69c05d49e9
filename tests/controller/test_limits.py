"""Past a limit the refusal is clear, and a client that stalls or sends rubbish harms nobody."""

import random
import socket
from contextlib import ExitStack, contextmanager, suppress

import pytest

from rota.client.home import SOCKET
from rota.controller import allowances
from rota.engine import admission
from rota.model.errors import Refused
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field
from rota.wire.sockets import Address
from tests.engine.world import World

MIB = 2**20


@contextmanager
def connected(cluster):
    with socket.socket(socket.AF_UNIX) as client, Address(str(cluster.home), SOCKET) as path:
        client.settimeout(60)
        client.connect(path)
        yield client


def answer(cluster, data):
    with connected(cluster) as client:
        with suppress(BrokenPipeError, ConnectionResetError):
            client.sendall(data, socket.MSG_NOSIGNAL)
            client.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            return client.recv(MIB)
    return b""


def request(fields):
    fields = {Field.VERSION: wire.VERSION, Field.ARGV: b"squeue"} | fields
    return frames.pack(wire.REQUEST, b"".join(frames.pack(*field) for field in fields.items()))


TOO_MUCH = {
    "the message is over the limit": lambda: wire.REQUEST + b"\xff" * 4,
    "the environment is over the limit": lambda: request({Field.ENVIRONMENT: bytes(5 * MIB)}),
    "the command line is over the limit": lambda: request({Field.ARGV: bytes(5 * MIB)}),
    "not a message": lambda: frames.pack(wire.REQUEST, bytes(10 * MIB)),
    "not a message of Rota's": lambda: b"GET / HTTP/1.1\r\n\r\n",
}


@pytest.mark.parametrize("words", TOO_MUCH)
def test_a_request_past_a_limit_is_told_so(cluster, words):
    assert words.encode() in answer(cluster, TOO_MUCH[words]())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("/dev/zero", "over the limit of 16 MiB"),
        ("--wrap=true --array=1-99999999999", "limit of 4000000"),
        ("--wrap=true --nodelist=n[1-99999][1-99999]", "more than 131072"),
        (f"--wrap=true --constraint={'(' * 500}a", "nested more than 32 deep"),
    ],
    ids=["script", "array", "host list", "depth"],
)
def test_a_submission_past_a_limit_is_told_so(cluster, options, words):
    capped = "prlimit", f"--as={512 * MIB}", "sbatch"
    assert words in cluster.run(*capped, *options.split()).stderr


def test_stalls_and_rubbish_harm_nobody(cluster):
    rng, log = random.Random(0), cluster.home / "logs" / "controller.log"
    logged = len(log.read_text())
    waits = request({Field.ARGV: b"wait\0%d" % cluster.submit("true", "--hold")})
    fields = [value for name, value in vars(Field).items() if name.isupper()]
    with ExitStack() as stalled:
        for size in range(len(waits)):
            stalled.enter_context(connected(cluster)).sendall(waits[:size])
        for _ in range(100):
            junk = rng.randbytes(rng.randrange(12))
            answer(cluster, rng.choice([b"", waits, waits[:9]]) + junk)
            answer(cluster, request({rng.choice(fields): junk}))
            answer(cluster, waits + frames.pack(rng.choice(fields).upper(), junk))
        assert cluster.ok("srun", "echo", "served") == "served\n"
    assert "Traceback" not in log.read_text()[logged:]


def test_connections_requests_and_unfinished_messages_are_limited_for_each_user(monkeypatch):
    monkeypatch.setattr(allowances, "MAX_CONNECTIONS", 3)
    everyone = allowances.Allowances()
    hog, other = everyone[1], everyone[2]
    for _ in range(allowances.BURST):
        hog.connect(now=1)
        hog.disconnect(buffered=0)
    with pytest.raises(Refused, match="5,000 requests a second"):
        hog.connect(now=1)
    for _ in range(3):
        hog.connect(now=2)
    with pytest.raises(Refused, match="3 commands at once"):
        hog.connect(now=2)
    with pytest.raises(Refused, match="256 MiB at once"):
        hog.buffer(257 * MIB, message_size=MIB)
    other.connect(now=1)
    other.buffer(MIB, message_size=MIB)


def test_unfinished_jobs_are_limited_for_each_user(monkeypatch):
    monkeypatch.setattr(admission, "MAX_JOBS_PER_USER", 2)
    world = World()
    first, _ = world.submit(), world.submit(array="1-100", held=True)
    with pytest.raises(Refused, match="at most 2 unfinished jobs"):
        world.submit()
    world.submit(spec={"uid": 7})
    world.end(first)
    assert world.submit()
