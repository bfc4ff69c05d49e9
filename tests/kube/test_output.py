import asyncio

import pytest

from rota.kube.output import stamped_lines

FIRST, SECOND = b"2027-01-04T10:00:00.000000001Z", b"2027-01-04T10:00:01.000000000Z"
LOG = b"%s one\n%s two words\n" % (FIRST, SECOND)


def copy(log, chunk_size, into, copied_to=b""):
    async def chunks():
        for start in range(0, len(log), chunk_size):
            yield log[start : start + chunk_size]

    async def run():
        async for stamp, text in stamped_lines(chunks(), copied_to):
            into.append((stamp, text))

    asyncio.run(run())
    return b"".join(text for _, text in into)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_a_log_is_copied_from_where_it_was_left(chunk_size):
    assert copy(LOG, chunk_size, []) == b"one\ntwo words\n"
    assert copy(LOG[:-1], chunk_size, [], copied_to=FIRST) == b"two words"


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_the_kubelets_error_is_not_the_jobs_output(chunk_size):
    with pytest.raises(OSError, match="unable"):
        copy(LOG + b"unable to retrieve container logs for containerd://1", chunk_size, got := [])
    assert (got[-1][0], b"".join(text for _, text in got)) == (SECOND, b"one\ntwo words\n")
