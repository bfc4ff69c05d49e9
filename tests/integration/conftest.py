"""A Rota that every user can run, and hosts in network namespaces of their own."""

import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.cluster import ROTA, Cluster
from tests.integration.needs import (
    CLIENTS,
    ROOT,
    SYSTEM_PYTHON,
    require,
    require_programs,
    require_root,
)


@pytest.fixture
def public():
    """A folder that every user can enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def system_rota():
    require_root()
    require(os.path.exists(SYSTEM_PYTHON), SYSTEM_PYTHON)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        subprocess.run([SYSTEM_PYTHON, "-m", "venv", folder], check=True)
        pip = f"{folder}/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"
        subprocess.run([*pip, f"{ROOT}[all]"], check=True)
        yield f"{folder}/bin/rota"


def ip(*words):
    subprocess.run(["ip", *" ".join(words).split()], check=True)


class Network:
    """Hosts on one switch. They share a working folder, as they would a file server."""

    ADDRESS = "10.77.0.1:7000"

    def __init__(self, folder, rota, programs=None):
        self.folder, self.rota, self.programs, self.hosts = folder, rota, programs, []
        self.name = f"rota-{uuid.uuid4().hex[:8]}"
        ip("netns add", self.name)
        ip(f"-n {self.name} link add switch up type bridge")

    def host(self):
        number = len(self.hosts) + 1
        host, space = Cluster(self.folder / f"host{number}", self.rota), f"{self.name}-{number}"
        self.hosts.append(host)
        ip("netns add", space)
        cable = f"type veth peer eth0 netns {space}"
        ip(f"-n {self.name} link add port{number} up master switch", cable)
        ip(f"-n {space} address add 10.77.0.{number}/24 dev eth0")
        ip(f"-n {space} link set eth0 up")
        ip(f"-n {space} link set lo up")
        host.prefix, host.work = ["nsenter", f"--net=/run/netns/{space}"], self.hosts[0].work
        host.work.chmod(0o1777)
        if self.programs:
            path = f"{host.home}/bin:{self.programs}:{host.env['PATH']}"
            host.env |= {"PATH": path, "HOME": str(host.work)}
        return host

    def controller(self, *flags, config=""):
        return self.host().up(f"--listen={self.ADDRESS}", *flags, config=config)

    def join(self, name, *flags, role=(), **options):
        host, token = self.host(), self.hosts[0].ok("rota", "token", *role)
        host.ok("rota", "join", f"--name={name}", *flags, input=token, **options)
        return host

    def set_link(self, host, state):
        ip(f"-n {self.name} link set port{self.hosts.index(host) + 1} {state}")

    def close(self):
        for number, host in enumerate(self.hosts, start=1):
            host.close()
            ip("netns delete", f"{self.name}-{number}")
        ip("netns delete", self.name)


@pytest.fixture
def network(public, system_rota):
    require_programs("ip", "nsenter")
    network = Network(public, system_rota)
    yield network
    network.close()


@pytest.fixture
def sealed(public):
    """A network of our own Rota, whose hosts have Slurm's clients on their PATH."""
    require_root()
    require_programs("ip", "nsenter")
    require(CLIENTS.exists(), "Slurm's clients, which `make test-integration` installs")
    network = Network(public, ROTA, CLIENTS)
    yield network
    network.close()


@pytest.fixture
def site(public, system_rota):
    """A cluster of that Rota, not yet started, in a folder that every user can reach."""
    cluster = Cluster(public, system_rota)
    cluster.work.chmod(0o1777)
    yield cluster
    cluster.close()
