import asyncio
import inspect

import pytest

from outhaul.errors import OuthaulError


@pytest.mark.slow
def test_each_task_says_where_it_belongs_when_it_is_awaited_elsewhere(in_process, tmp_path):
    from prefect import flow

    from outhaul import tasks

    @flow
    async def without_control():
        for name in tasks.__all__:
            task = getattr(tasks, name).with_options(result_storage=tmp_path)
            arguments = dict.fromkeys(inspect.signature(task.fn).parameters, "unknown")
            with pytest.raises(OuthaulError, match=r"inside `async with outhaul\.flows\.control"):
                await task(**arguments)

    asyncio.run(without_control())
