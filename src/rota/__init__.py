"""Rota, a cluster workload manager. Every command imports this file, so the API loads lazily."""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.api.client import Client as Client
    from rota.api.executor import Executor as Executor
    from rota.api.executor import JobFailed as JobFailed
    from rota.api.local import LocalCluster as LocalCluster
    from rota.api.records import Event as Event
    from rota.api.records import Job as Job
    from rota.api.records import JobSpec as JobSpec
    from rota.api.records import Why as Why
    from rota.client.request import RequestFailed as RequestFailed
    from rota.client.request import Unavailable as Unavailable

_MODULES = {
    "api.client": ("Client",),
    "api.executor": ("Executor", "JobFailed"),
    "api.local": ("LocalCluster",),
    "api.records": ("Event", "Job", "JobSpec", "Why"),
    "client.request": ("RequestFailed", "Unavailable"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(__import__(f"rota.{module}", fromlist=names), name)
    raise AttributeError(f"module 'rota' has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["__version__", *(name for names in _MODULES.values() for name in names)]
