import os

from celery import shared_task


@shared_task(queue=os.environ["QUEUE"])
def send_receipt(job_id): ...
