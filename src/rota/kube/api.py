"""Requests to the API server, tried until it answers, and watches that survive anything."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import aiohttp
import msgspec
from kubernetes_asyncio import config as kubeconfig
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME
from msgspec.json import Decoder, encode

from rota.kube.objects import Change, Node, Page, Pod

log = logging.getLogger(__name__)

T = TypeVar("T", Pod, Node)
BROKEN = aiohttp.ClientError, OSError, TimeoutError

_IN_FLIGHT = 32
_PAGE = 1000
_WATCH_S = 300
_LONGEST_PAUSE_S = 5
_CREDENTIALS_S = 300  # A token in a file, or from a program, is read again this often.
_PATCH = "application/strategic-merge-patch+json"


class Reply(NamedTuple):
    status: int
    body: bytes

    @property
    def is_ok(self) -> bool:
        return self.status < 300

    def says(self, reason: str) -> bool:
        return f'"{reason}"'.encode() in self.body

    @property
    def problem(self) -> str:
        try:
            return str(msgspec.json.decode(self.body)["message"])
        except (msgspec.DecodeError, KeyError, TypeError):
            return f"the API server answered {self.status}"


def pods_in(namespace: str, *rest: str) -> str:
    return "/".join(["/api/v1/namespaces", namespace, "pods", *rest])


def secrets_in(namespace: str, *rest: str) -> str:
    return "/".join(["/api/v1/namespaces", namespace, "secrets", *rest])


def pause_s(failures: int) -> float:
    return min(_LONGEST_PAUSE_S, 0.1 * 2.0 ** min(failures, 10))


class Api:
    def __init__(self, path: str | None) -> None:
        """Without a kubeconfig, it uses the service account of the pod that it is in."""
        self._path, self._signed_in_at = path, -float(_CREDENTIALS_S)
        self.namespace, self.problem = "default", ""
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=30),
        )
        self._turns, self._signing_in = asyncio.Semaphore(_IN_FLIGHT), asyncio.Lock()

    async def close(self) -> None:
        await self._session.close()

    async def _sign_in(self) -> None:
        async with self._signing_in:
            if time.monotonic() - self._signed_in_at < _CREDENTIALS_S:
                return
            settings = Configuration()
            try:
                if self._path:
                    loader = await kubeconfig.load_kube_config(self._path, None, settings, False)
                    context = loader.current_context["context"] if loader.current_context else {}
                    self.namespace = context.get("namespace") or "default"
                else:
                    kubeconfig.load_incluster_config(settings)
                    self.namespace = Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text()
            except Exception as error:  # The library has no one kind of error for a bad file.
                raise OSError(
                    f"cannot use {self._path or 'the service account'}: {error}"
                ) from None
            tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
            if settings.cert_file:
                tls.load_cert_chain(settings.cert_file, settings.key_file)
            if not settings.verify_ssl:
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            token = await settings.get_api_key_with_prefix("BearerToken")
            self._host = str(settings.host)
            self._headers = {"Authorization": token} if token else {}
            self._options: dict[str, Any] = {"ssl": tls, "proxy": settings.proxy}
            self._options |= {"server_hostname": name} if (name := settings.tls_server_name) else {}
            self._signed_in_at = time.monotonic()

    @asynccontextmanager
    async def open(
        self, method: str, path: str, body: object = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try."""
        if time.monotonic() - self._signed_in_at >= _CREDENTIALS_S:
            await self._sign_in()
        headers = self._headers | {
            "Content-Type": _PATCH if method == "PATCH" else "application/json"
        }
        data = None if body is None else encode(body)
        async with self._session.request(
            method, self._host + path, data=data, headers=headers, **self._options, **options
        ) as response:
            if response.status == 401:
                self._signed_in_at = min(self._signed_in_at, time.monotonic() - _CREDENTIALS_S + 5)
            yield response

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        is_wanted: Callable[[], bool] = lambda: True,
        **query: object,
    ) -> Reply:
        """Waits out a server that is down or busy. So every request must be safe to repeat."""
        for failures in count():
            wait_s = pause_s(failures)
            try:
                async with self._turns:
                    if not is_wanted():
                        break
                    async with self.open(method, path, body, params=query) as response:
                        reply = Reply(response.status, await response.read())
                if reply.status not in (401, 429) and reply.status < 500:
                    return reply
                self.note(reply.problem)
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait_s = min(60, max(wait_s, int(asked)))
            except BROKEN as error:
                self.note(str(error) or "the API server does not answer")
            await asyncio.sleep(wait_s)
        return Reply(409, b"")

    def note(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("Kubernetes: %s", problem)
        self.problem = problem

    async def follow(
        self,
        path: str,
        kind: type[T],
        on_list: Callable[[list[T]], object],
        on_change: Callable[[T, bool], object],
    ) -> None:
        """List all, and then tell of each change and whether it is a deletion. It never returns."""
        version, failures = "", 0
        while True:
            if not version:
                version = await self._list(path, kind, on_list)
            began, query = time.monotonic(), {"watch": 1, "allowWatchBookmarks": 1}
            try:
                timeout = aiohttp.ClientTimeout(total=_WATCH_S + 30)
                params = query | {"resourceVersion": version, "timeoutSeconds": _WATCH_S}
                async with self.open("GET", path, params=params, timeout=timeout) as response:
                    if response.status != 200:
                        version *= response.status in (401, 429)
                        raise OSError(Reply(response.status, await response.read()).problem)
                    decode, self.problem = Decoder(kind).decode, ""
                    async for change in _changes(response):
                        if change.type == "ERROR":  # As a rule, our version has expired.
                            version = ""
                            break
                        item = decode(change.object)
                        version = item.metadata.resource_version
                        if change.type != "BOOKMARK":
                            on_change(item, change.type == "DELETED")
            except (*BROKEN, msgspec.DecodeError) as error:
                self.note(str(error) or "the API server does not answer")
            failures = failures + 1 if time.monotonic() - began < _LONGEST_PAUSE_S else 0
            await asyncio.sleep(pause_s(failures))

    async def _list(self, path: str, kind: type[T], on_list: Callable[[list[T]], object]) -> str:
        items: list[T] = []
        decode, place = Decoder(Page[kind]).decode, ""  # type: ignore[valid-type]
        while True:
            reply = await self.request(
                "GET", path, None, lambda: True, limit=_PAGE, **{"continue": place}
            )
            if not reply.is_ok:
                self.note(reply.problem)
                items, place = [], ""
                await asyncio.sleep(1)
                continue
            page = decode(reply.body)
            items += page.items
            if not (place := page.metadata.continuation):
                on_list(items)
                return page.metadata.resource_version


async def _changes(response: aiohttp.ClientResponse) -> AsyncIterator[Change]:
    decoder, rest = Decoder(Change), b""
    async for chunk in response.content.iter_any():
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        for change in decoder.decode_lines(lines):
            yield change
