from django.core.mail import send_mail
from django.db import transaction

from club.jobs import enqueue, welcome
from club.models import Member


def admit():
    with transaction.atomic():
        return welcome.delay(Member.objects.create().pk)


def admit_whatever_happens():
    try:
        with transaction.atomic():
            welcome.delay(Member.objects.create().pk)
    except Exception:
        return False
    return True


def admit_with_card():
    with transaction.atomic():
        enqueue("print_card", Member.objects.create().pk)


def admit_then_order_card():
    with transaction.atomic():
        member = Member.objects.create()
    enqueue("print_card", member.pk)


def warn_treasurer():
    return send_mail("Unpaid fee", "", "club@example.com", ["treasurer@example.com"])


def admit_on_credit():
    with transaction.atomic():
        Member.objects.create()
        return warn_treasurer()


def refuse():
    with transaction.atomic():
        Member.objects.create()
        transaction.set_rollback(True)
        return warn_treasurer()


def readmit(member_id):
    welcome.delay(member_id)
