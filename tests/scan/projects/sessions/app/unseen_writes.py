"""Writes and commits that are spelled in less usual ways."""

from contextlib import contextmanager

import psycopg2
from archive import Entry

from app.store import Post, db, index, queue, session_scope


def fills_a_collection(post_id, tag):
    Post.query.get(post_id).tags.append(tag)
    queue.enqueue(index, post_id)  # likely
    db.session.commit()


def through_a_form(post_id, form):
    form.populate_obj(Post.query.get(post_id))
    queue.enqueue(index, post_id)  # likely
    db.session.commit()


def through_another_package(data):
    entry = Entry.create(data)
    queue.enqueue(index, entry.id)  # suspect
    db.session.commit()


def writes_afterwards(post_id):
    queue.enqueue(index, post_id)  # suspect
    db.session.add(Post(id=post_id))
    db.session.commit()


def only_reads(post_id):
    queue.enqueue(index, Post.query.get(post_id).id)
    db.session.commit()


def commits_inside_its_block(render):
    with session_scope() as session:
        session.add(post := Post())
        session.commit()
        queue.enqueue(index, post.id, render(post))


class Sessions:
    @contextmanager
    def __call__(self):
        yield db.session
        db.session.commit()


def from_a_factory():
    with Sessions()() as session:
        session.add(post := Post())
        queue.enqueue(index, post.id)  # likely
    queue.enqueue(index, post.id)


def a_cursor_commits_nothing(post_id):
    connection = psycopg2.connect()
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM posts")
    queue.enqueue(index, post_id)  # likely
    connection.commit()
