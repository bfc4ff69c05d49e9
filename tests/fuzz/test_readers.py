"""Damaged logs, PMI, rota.toml and frames are read or refused, and never raise anything else."""

import gzip
import io
import json
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from rota.agent.shepherd.pmi import Pmi
from rota.controller.configuration import CONFIG, read_config
from rota.model.config import Policy, QueueConfig
from rota.model.errors import Refused
from rota.model.membership import Token
from rota.simulate import logs
from rota.simulate.replay import replay
from rota.simulate.results import Outcome
from rota.wire import frames
from rota.wire.stream import Stream

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 400))
ODDITIES = [
    *b"-1 0 1e400 nan inf -inf 1e-400 0.5 2K infK 1e99K".split(),
    *(b"0001-01-01", b"9999-12-31T23:59:59-23:59"),
    *b"""[ ] [[ ]] { } " ' = . , ; | : - # \\ true [] {} "" [[1]] {a=1} null 1979-05-27""".split(),
    *(b"", b"\0", b"\r", b"\n", b"\t", b" ", b"\xff", b"\xef\xbb\xbf", "²".encode()),
    *(b"9" * 30, b"9" * 400, b"9" * 5000, b"[" * 3000, b'"9999999999d"'),
]
FINISHED = {"label": "1", "user": "u", "cpus": 2, "submit_time": 1, "start_time": 2}
SWF = b"; MaxProcs: 4\n1 0 0 10 2 -1 -1 2 20 -1 1 7\n2 5 1 30 4 -1 -1 4 60 -1 1 8\n"
SACCT = b"""JobID|User|Submit|Start|End|NCPUS|Timelimit
1|ana|2027-03-01T08:00:00|2027-03-01T08:01:00|2027-03-01T09:00:00|2|1-00:00:00
2|raj|1803888000|1803888060|1803888600|4|30
"""
HISTORY = json.dumps([FINISHED | {"end_time": 9, "time_limit_s": 60}], indent=1).encode()
PMI = (
    b"cmd=init pmi_version=1\ncmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n"
)
TOML = b"""[cluster]
store = "postgresql://x"
exclude = "n[1-2]"
notify = ["a", "b"]
[queues.main]
default = true
max_time = "7d"
max_mem = "4G"
queue_depth = 10
preempts = ["low"]
[queues.low]
policy = "easy"
[nodes."n[1-4]"]
features = ["fast"]
[licenses]
matlab = 2
[kubernetes]
namespace = "a"
"""


def damaged(data, rng):
    words = re.split(rb'("[^"\n]*"|[\w.:-]+)', data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, new = rng.randrange(len(words)), rng.choice(rng.choice([ODDITIES, ODDITIES, words]))
        words[at] = rng.choice([new, new, words[at] + new, new + words[at], words[at][:-1]])
    return b"".join(words)


def simulate(data):
    log = logs.read(io.BufferedReader(io.BytesIO(data)))
    processors = log.processors or (log.jobs and log.busiest())
    log.fit(processors or 0)
    if log.jobs and processors <= logs.MAX_PROCESSORS:
        starts = replay(log.jobs, processors, QueueConfig(), lambda _: None)
        outcome = Outcome(Policy.HYBRID, processors, log.jobs, starts)
        json.dumps([outcome.figures(), *outcome.swf_lines()], allow_nan=False)


def configure(data):
    Path(CONFIG).write_bytes(data)
    read_config(Path())


def converse(data):
    pmi, reads = Pmi((1,), 1, to_srun=None), {}
    task = pmi.connect()
    pmi.watch(reads)
    os.write(task, data)
    for read in reads.values():
        read()
    os.close(task)
    pmi.drain()
    pmi.close()


def unframe(data):
    whole, reader = frames.Reader().feed(data), frames.Reader()
    assert [f for at in range(0, len(data), 7) for f in reader.feed(data[at : at + 7])] == whole
    with suppress(ValueError):
        assert frames.fields(data) == dict(whole)
    for _, body in whole:
        Stream(lambda _: None).receive(body)


READERS = {
    "swf": (simulate, SWF),
    "gzip": (simulate, gzip.compress(SWF, mtime=0)),
    "sacct": (simulate, SACCT),
    "history": (simulate, HISTORY),
    "pmi": (converse, PMI),
    "toml": (configure, TOML),
    "frames": (unframe, frames.pack(b"a", b"\6 one") + frames.pack(b"b") + frames.pack(b"c", b"x")),
    "token": (
        lambda data: Token.parse(data.decode(errors="replace")),
        str(Token("a:1", "k" * 40, "s" * 40, 1)).encode(),
    ),
}


@pytest.mark.parametrize("kind", READERS)
def test_damaged_input_is_read_or_refused(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (read, clean), rng = READERS[kind], random.Random(0)
    read(clean)
    for _ in range(ROUNDS):
        with suppress(Refused):
            read(damaged(clean, rng))


def test_a_spreadsheets_numbers_read_as_whole_ones():
    changed = SACCT.replace(b"|4|30", b"|4.0|3e1").replace(b"1803888000", b"1.803888e+09")
    clean, other = (logs.read(io.BufferedReader(io.BytesIO(d))).jobs for d in (SACCT, changed))
    assert clean == other and len(clean) == 2
