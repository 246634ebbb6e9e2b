from contextlib import contextmanager

from flask_sqlalchemy import SQLAlchemy
from rq import Queue

db = SQLAlchemy()
queue = Queue()


class Record:
    def save(self, commit=True):
        db.session.add(self)
        if commit:
            db.session.commit()


class Post(Record, db.Model):
    id = db.Column(db.Integer, primary_key=True)


def index(post_id): ...


@contextmanager
def session_scope():
    try:
        yield db.session
        db.session.commit()
    except Exception:
        db.session.rollback()
        raise


def transactional(function):
    def call(*args):
        result = function(*args)
        db.session.commit()
        return result

    return call


class UnitOfWork:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        db.session.commit()
