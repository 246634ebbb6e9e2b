"""The patterns of all the queue libraries, joined so that one match tries them all."""

import re

from racekit.libraries import LIBRARIES

SOURCES = [library.source for library in LIBRARIES if library.source]
ENQUEUE_METHOD = re.compile("|".join(route for each in SOURCES for route in each.enqueues))
ENQUEUES_WHEN_CALLED = re.compile("|".join(s.callable_jobs for s in SOURCES if s.callable_jobs))
PACKAGES = re.compile(rf"({'|'.join(each.packages or each.word for each in SOURCES)})\b")
