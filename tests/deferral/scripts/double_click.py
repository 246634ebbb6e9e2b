"""Two requests load one order, and then both mark it paid. Prints how often the hook fired."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import racekit

ORM, DATABASE, OPTIONS = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
ORDERS = range(1, 11)
both_have_loaded = threading.Barrier(2)


def with_django():
    import django
    import pymysql
    from django.conf import settings

    pymysql.install_as_MySQLdb()
    name = OPTIONS.pop("dbname", None) or OPTIONS.pop("database")
    engine = f"django.db.backends.{'sqlite3' if DATABASE == 'sqlite' else DATABASE}"
    settings.configure(DATABASES={"default": {"ENGINE": engine, "NAME": name, "OPTIONS": OPTIONS}})
    django.setup()
    from django.db import connection, models

    class Order(models.Model):
        id, status = models.IntegerField(primary_key=True), models.TextField()

        class Meta:
            app_label = "shop"

    with connection.schema_editor() as editor:
        editor.create_model(Order)
    Order.objects.bulk_create(Order(id=key, status="pending") for key in ORDERS)

    def pay(key):
        order = Order.objects.get(id=key)
        both_have_loaded.wait(120)
        order.status = "paid"
        order.save()

    return Order, pay


def with_sqlalchemy():
    from sqlalchemy import String, create_engine
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)
        status: Mapped[str] = mapped_column(String(20))

    if DATABASE == "sqlite":
        engine = create_engine(f"sqlite:///{OPTIONS['database']}")
    else:
        url = {"postgresql": "postgresql+psycopg://", "mysql": "mysql+pymysql://"}[DATABASE]
        engine = create_engine(url, connect_args=OPTIONS)
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add_all(Order(id=key, status="pending") for key in ORDERS)

    def pay(key):
        with Session(engine) as session, session.begin():
            order = session.get(Order, key)
            both_have_loaded.wait(120)
            order.status = "paid"

    return Order, pay


model, pay = globals()[f"with_{ORM}"]()
fired = []
racekit.on_change(model, "status", was="pending", to="paid")(fired.append)
with ThreadPoolExecutor(2) as pool:
    for key in ORDERS:
        list(pool.map(pay, [key, key]))
print(json.dumps(fired))
