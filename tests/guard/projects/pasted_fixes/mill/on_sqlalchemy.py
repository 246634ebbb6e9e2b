from sqlalchemy import Column, Integer, create_engine, insert
from sqlalchemy.orm import DeclarativeBase, Session

from mill.jobs import grind


class Base(DeclarativeBase):
    pass


class Bin(Base):
    __tablename__ = "bins"
    id = Column(Integer, primary_key=True)


engine = create_engine("sqlite://")
Base.metadata.create_all(engine)


def add_bin(session):
    session.add(made := Bin())
    session.flush()
    return made


def announce(bin_id):
    grind.delay(bin_id)


def commits(session):
    made = add_bin(session)
    announce(made.id)
    session.delete(made)
    session.commit()


def in_a_block():
    with Session(engine) as session, session.begin():
        made = add_bin(session)
        grind.delay(made.id, fine=True)


def leaves_the_commit(session):
    grind.delay(add_bin(session).id)


def commits_for_another(session):
    leaves_the_commit(session)
    session.commit()


def writes_in_the_argument():
    with engine.begin() as connection:
        connection.execute(insert(Bin))
        grind.delay(connection.execute(insert(Bin)).rowcount)
