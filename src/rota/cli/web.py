"""rota web."""

import signal
import socket

from rota.cli.output import JSON, print_object
from rota.client.request import Controller, RequestFailed
from rota.controller.call import Call
from rota.model.errors import Refused
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option
from rota.slurm.values import natural

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8780
_LINK_LIFETIME = "7d"


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:  # A colleague on this machine may have the usual one.
            return _listen(0)
        raise Refused(f"cannot listen on port {port}: {error}") from None


async def web(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    try:
        from rota.web.app import serve
    except ModuleNotFoundError as error:
        raise Refused(f"this needs {error.name}", "run `pip install 'rota[web]'`") from None
    listener = _listen(args.get("port"))
    try:
        token = Controller(str(call.home)).ask("token", api=True, expires=_LINK_LIFETIME)["token"]
    except RequestFailed as error:
        raise Refused(str(error)) from None
    link = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
    if "json" in args:
        print_object(call, {"link": link})
    else:
        call.say("Open this link, which signs you in. Ctrl-C stops the server.", link)
    call.send_now()
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # A browser may leave at any time.
    await serve(listener, str(call.home))


WEB = Command(
    "web",
    "Serve the dashboard, the REST API and metrics on this machine's loopback",
    "",
    [Option("--port=N", f"the port ({_USUAL_PORT}, or any that is free)", natural), JSON],
    web,
    "Every request needs a token, from the link or from `rota token --api`.",
)
