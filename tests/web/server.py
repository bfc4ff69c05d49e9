"""`rota web`, and plain requests to it."""

import http.client
import json
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Server(NamedTuple):
    link: str

    @property
    def origin(self):
        return self.link.partition("/?")[0]

    def get(self, path, token=None):
        token = self.link.partition("token=")[2] if token is None else token
        with closing(http.client.HTTPConnection(urlsplit(self.link).netloc)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            answer = connection.getresponse()
            return Answer(answer.status, answer.headers, answer.read().decode())


@contextmanager
def serving(cluster, **options):
    argv = "rota", "web", "--port=0", "--json"
    with cluster.spawn(*argv, stdout=subprocess.PIPE, **options) as process:
        try:
            yield Server(json.loads(process.stdout.readline())["link"])
        finally:
            process.terminate()
