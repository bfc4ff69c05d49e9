import asyncio

import uvloop

from rota.wire.local import LocalLine, LocalPort


def test_a_line_outlasts_a_failing_handler_and_dials_a_new_port(tmp_path, caplog):
    async def run():
        heard, breaks = asyncio.Queue(), []

        def hear(route, data):
            if data == b"bad":
                raise OSError("planted")
            heard.put_nowait((route, data))

        line = LocalLine(tmp_path, lambda data: hear(None, data), lambda: breaks.append(1))
        assert not line.send(b"too early")
        for term in range(2):
            await (port := LocalPort(hear, lambda: None)).open(tmp_path)
            route, greeting = await heard.get()
            assert line.send(b"bad") and line.send(large := bytes(3 * 2**20))
            assert (greeting, await heard.get()) == (b"", (route, large))
            assert port.send(route, b"order") and not port.send(b"unknown", b"lost")
            assert (await heard.get(), len(breaks)) == ((None, b"order"), term)
            port.close()
        line.close()

    uvloop.run(asyncio.wait_for(run(), 30))
    assert caplog.text.count("OSError: planted") == 2
