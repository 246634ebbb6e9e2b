"""For each exemption in the rule, code that it must cover and code that it must not."""

from contextlib import suppress
from functools import partial

from django.db import transaction
from django.dispatch import receiver

from yard import jobs
from yard.models import Audit, Crate, relabelled


def refresh_page():
    pass


@transaction.atomic
def receive(*, robust):
    crate = Crate.objects.create()
    transaction.on_commit(lambda: refresh_page(), robust=robust)
    transaction.on_commit(partial(jobs.weigh.delay, crate.pk))


@transaction.atomic
def receive_deferred(job):
    transaction.on_commit(partial(job.delay, Crate.objects.create().pk))


@transaction.atomic
def receive_with_a_deferring_task():
    jobs.weigh_after_commit.delay(Crate.objects.create().pk)


def receive_beside_a_failure(*, crate_in, audit_in, wait_for):
    """The crate commits at once, and the audit row's transaction rolls back."""
    with suppress(KeyError), transaction.atomic(using=audit_in):
        Audit.objects.using(audit_in).create()
        crate = Crate.objects.using(crate_in).create()
        transaction.on_commit(lambda: jobs.weigh.delay(crate.pk), using=wait_for)
        raise KeyError


def fail_to_receive_beside_an_audit():
    with suppress(KeyError), transaction.atomic():
        crate = Crate.objects.create()
        Audit.objects.using("ledger").create()
        transaction.on_commit(lambda: jobs.weigh.delay(crate.pk))
        raise KeyError


@transaction.atomic(using="ledger")
def receive_in_ledger_waiting_for_an_audit():
    crate = Crate.objects.using("ledger").create()
    Audit.objects.create()
    transaction.on_commit(lambda: jobs.weigh.delay(crate.pk))


@transaction.atomic
def note_task_id(job):
    Crate.objects.update(task_id=job.delay().id)


@transaction.atomic
def rename_by_task_id():
    result = jobs.log_own_id.apply_async(task_id="the task of this crate")
    Crate.objects.filter(task_id=result.id).update(name="queued")


def add_row_with_task_id(name):
    Crate.objects.create(task_id=jobs.app.send_task(name).id)


def emit(topic):
    Audit.objects.create()
    jobs.weigh.delay(1)


@transaction.atomic
def emit_in_own_block(topic):
    jobs.weigh.delay(Crate.objects.create().pk)


def store(topic):
    Audit.objects.create()


@transaction.atomic
def announce(through):
    through("crates")


def import_crates(names, *, clearing):
    """With a home-made list of jobs to send after the next commit."""
    later = []
    for name in names:
        try:
            with transaction.atomic():
                Crate.objects.create(name=name)
                later.append((jobs.weigh, name))
                if name == "broken":
                    raise KeyError
        except KeyError:
            if clearing:
                later.clear()
            continue
        send_all(later)


def send_all(later):
    while later:
        job, name = later.pop()
        job.delay(name)


def retry_after_a_rollback():
    with suppress(KeyError), transaction.atomic():
        Crate.objects.create(name="broken")
        raise KeyError
    send(jobs.weigh, "broken")


def send(job, key):
    job.delay(key)


def dry_run_then_receive():
    with transaction.atomic():
        Crate.objects.create(name="checked")
        transaction.set_rollback(True)
    Crate.objects.create(name="checked")
    later = [(jobs.weigh, "checked")]
    send_all(later)


@receiver(relabelled)
def print_again(label, **_):
    jobs.weigh.delay(label.pk)
