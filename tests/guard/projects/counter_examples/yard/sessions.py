from sqlalchemy import event
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from yard.jobs import app


class Base(DeclarativeBase):
    pass


class Pallet(Base):
    __tablename__ = "pallets"
    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(default="new")


@app.task
def wrap(pallet_id, session=None):
    return session.get(Pallet, pallet_id)


def commit_then_send(session):
    session.add(pallet := Pallet())
    session.commit()
    wrap.delay(pallet.id)
    return pallet


def load_with_a_list_that_no_rollback_clears(session):
    later = []
    event.listen(session, "after_commit", lambda _: [send() for send in later])
    session.add(pallet := Pallet())
    session.flush()
    later.append(lambda key=pallet.id: wrap.delay(key))
    session.rollback()
    session.add(Pallet(id=7))
    session.commit()
