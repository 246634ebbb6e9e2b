"""Plain causal lines, such as `receipt_job started order=4821`."""

from __future__ import annotations

import re

from racekit.logs.engine import sql
from racekit.logs.readers.base import Block, Reader
from racekit.logs.stamps import ISO, stamp_columns


class PlainReader(Reader):
    name = "plain"
    sign = re.compile(
        r"(?i)\btransaction=|\s(wrote|updated|inserted|created|commit(ted)?|rolled[ _-]?back"
        r"|rollback|enqueued|published|started|observed|skipped|sent|delivered|effect|finished"
        r"|completed|succeeded|done|failed|raised|retrying)\s+[\w.]+="
    )

    def read(self, block: Block) -> str:
        times = [found[0] for line in block.sample if (found := re.search(ISO, line))]
        stamps = stamp_columns("clock", times) if times else "stamp, zoned, resolution"
        return sql("readers/plain", iso=ISO, stamps=stamps)
