import logging
from contextlib import suppress

from django.db import transaction

from mill import helpers
from mill.jobs import grind
from mill.models import Sack

log = logging.getLogger(__name__)


@transaction.atomic
def plain(partial=False):
    sack = Sack.objects.create()
    if not partial:
        grind.delay(
            sack.pk,
            fine=True,
        )
        return sack.pk
    raise ValueError


@transaction.atomic
def in_batches():
    batch = []
    for number in (1, 2):
        Sack.objects.create()
        batch.append(number)
        grind.delay(batch)
        batch.clear()


@transaction.atomic
def logs_errors():
    for name in ("rye", "oats"):
        sack = Sack.objects.create(note=name)
        try:
            grind.delay(sack.note)
        except OSError as error:
            log.warning("%s: %s", name, error)


@transaction.atomic
def ignores_errors():
    sack = Sack.objects.create()
    with suppress(OSError):
        grind.delay(sack.pk)


def answers_errors():
    with transaction.atomic():
        sack = Sack.objects.create()
        try:
            grind.delay(sack.pk)
        except OSError:
            return "later"
    return "now"


def catches_outside():
    try:
        with transaction.atomic():
            grind.delay(Sack.objects.create().pk)
    except OSError:
        return "later"
    return "now"


@transaction.atomic
def keeps_the_id():
    sack = Sack.objects.create()
    ticket = grind.delay(sack.pk, fine=True)
    sack.note = ticket.id
    sack.save()


@transaction.atomic
def through_a_helper():
    helpers.start(Sack.objects.create().pk)


@transaction.atomic
def called_not_passed():
    transaction.on_commit(grind.delay(Sack.objects.create().pk))


@transaction.atomic
def writes_about_errors():
    sack = Sack.objects.create()
    try:
        grind.delay(sack.pk)
    except OSError:
        sack.delete()


@transaction.atomic
def waits():
    return grind.delay(Sack.objects.create().pk).get()


@transaction.atomic
def reports_a_failure():
    Sack.objects.create()
    grind.delay("failed")
    raise ValueError


@transaction.atomic
def through_a_busy_helper():
    helpers.record_and_start()


@transaction.atomic
def saves_with_a_hook():
    Sack.objects.create(note="hooked")
