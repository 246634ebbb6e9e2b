"""A job whose module starts the recorder, so that an RQ worker meets it inside the job."""

import racekit

racekit.record(entities={"receipt": "order_id"})


async def receipt(order_id):
    racekit.observe(state="missing")
