import os

from django.conf import settings

NAME, WHERE = os.environ["QUEUE"], {"URL": os.environ["BROKER"]}
# Without autocommit, django-rq holds each job for the end of a request.
settings.configure(RQ_QUEUES={NAME: WHERE, f"{NAME}-plain": WHERE}, RQ={"AUTOCOMMIT": False})

import django_rq  # noqa: E402
from rq import Retry  # noqa: E402

queue = django_rq.get_queue(f"{NAME}-plain")


@django_rq.job(NAME, timeout=900, retry=Retry(max=5), result_ttl=7)
def send_receipt(job_id): ...


def undecorated(): ...
