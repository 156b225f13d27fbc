import asyncio
import random
import sys

import pytest

from outhaul.backends.local import LocalTransport
from outhaul.backends.runner_site.dialer import start_source
from outhaul.backends.runner_site.gateway import GatewayTransport
from outhaul.runner.gateway import WINDOW


def gateway(on_end=lambda silent: None):
    return GatewayTransport(
        lambda: start_source(LocalTransport().open, sys.executable, "gateway.py", []), on_end
    )


async def test_a_channel_that_nobody_reads_holds_up_no_other():
    transport, data = gateway(), random.Random(1).randbytes(3 * WINDOW)
    await transport.open(["yes"])
    echo = await transport.open(["head", "-c", str(len(data))])
    echo.write(data)
    assert await echo.read_all() == data
    await transport.close()


async def test_a_commands_exit_code_and_complaint_come_back():
    transport = gateway()
    failing = await transport.open(["sh", "-c", "echo said; echo why >&2; exit 3"])
    absent = await transport.open(["no-such-command"])
    assert (await failing.read_all(), await failing.complaint(), failing.code) == (b"said\n", "why", 3)
    assert (await absent.complaint(), absent.code) == ("no-such-command: No such file or directory", 127)
    await transport.close()


async def test_a_gateway_that_dies_ends_its_channels_and_is_started_again():
    ends = []
    transport = gateway(ends.append)
    waiting = await transport.open(["cat"])
    await transport.open(["sh", "-c", "kill -9 $PPID"])
    with pytest.raises(asyncio.IncompleteReadError):
        await waiting.readexactly(1)
    assert (waiting.code, ends) == (None, [False])
    assert await (await transport.open(["echo", "again"])).readline() == b"again\n"
    await transport.close()


async def test_a_gateway_that_is_told_to_finish_ends_by_itself_with_its_channels():
    ends = []
    transport = gateway(ends.append)
    waiting = await transport.open(["cat"])
    await transport.finish()
    assert (transport.is_open, await waiting.complaint(), ends) == (False, "the connection closed", [False])
