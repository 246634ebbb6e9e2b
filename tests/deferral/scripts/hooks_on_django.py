"""Each function is a case, which runs in a process of its own."""

import contextvars

import django
from django.conf import settings
from django.db import models, transaction
from orders import CASE, PARAMS, calls

import racekit

database = {"ENGINE": "django.db.backends.postgresql", "NAME": PARAMS["dbname"], "OPTIONS": PARAMS}
settings.configure(DATABASES={"default": database, "other": dict(database)})
django.setup()


class Order(models.Model):
    status, note = models.TextField(), models.TextField(null=True)

    class Meta:
        app_label, db_table = "shop", "orders"


def a_django_models_change():
    racekit.on_change(Order, "status", to="paid")(calls.append)
    order, stale = Order.objects.get(id=1), Order.objects.get(id=1)
    order.status = stale.status = "paid"
    order.save(update_fields=["note"])
    with transaction.atomic():
        order.save()
        assert calls == []
    stale.save()
    Order.objects.create(id=3, status="paid")
    assert calls == [1, 3]


def a_django_model_that_saves_itself_again():
    def annotate(instance, **_):
        if instance.note is None:
            instance.note = "seen"
            instance.save(update_fields=["note"])

    models.signals.post_save.connect(annotate)
    racekit.on_change(Order, "status", to="paid")(calls.append)
    Order(id=1, status="paid").save()
    assert calls == [1]


def django_waits_for_every_alias_and_runs_callbacks_under_autocommit():
    racekit.install()
    with transaction.atomic("other"):
        with transaction.atomic():
            racekit.after_commit(lambda: calls.append(transaction.get_autocommit("other")))
        assert calls == []
    assert calls == [True]


def djangos_manual_commit_first_seen_midway():
    transaction.set_autocommit(False)
    Order.objects.update(status="paid")
    racekit.after_commit(calls.append, 1, using="default")
    transaction.commit()
    assert calls == [1]


def a_connection_that_django_has_given_back_to_its_pool():
    from django.db import connection

    racekit.install()
    connection.ensure_connection()
    # Django 4.2 has no pool of its own, so do as its backends with one do.
    returned, connection._close = connection.connection, lambda: None
    connection.close()
    with transaction.atomic():

        def borrow():
            returned.execute("")
            racekit.after_commit(calls.append, "no transaction of mine")

        contextvars.Context().run(borrow)
        assert calls == ["no transaction of mine"]


globals()[CASE]()
