import logging
import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

import racekit

broker = RedisBroker(url=os.environ.get("REDIS_URL"))
dramatiq.set_broker(broker)

if os.environ.get("SHOP_FIXED"):
    racekit.defer_enqueues(broker)  # The fix: each job waits for the commit.

if log := os.environ.get("SHOP_LOG"):
    logging.getLogger("racekit").addHandler(logging.FileHandler(log))
    racekit.record(entities={"send_receipt": "order_id"})
