from flask import g, request
from sqlalchemy import event, update

from app.store import Post, UnitOfWork, db, index, queue, session_scope, transactional


def saved_first():
    post = Post()
    post.save()
    queue.enqueue(index, post.id)


def saved_without_a_commit():
    post = Post()
    post.save(commit=False)
    queue.enqueue(index, post.id)  # likely
    db.session.commit()


def announce(post):
    queue.enqueue(index, post.id)  # likely


def edit(post_id):
    post = Post.query.get_or_404(post_id)
    post.title = "new"
    announce(post)


def edit_and_commit(post_id):
    edit(post_id)
    db.session.commit()


def commits_on_each_branch(post, urgent):
    db.session.add(post)
    if urgent:
        db.session.commit()
        queue.enqueue(index, post.id)
    else:
        db.session.commit()
    queue.enqueue(index, post.id)


def commits_on_one_branch(post, urgent):
    db.session.add(post)
    if urgent:
        db.session.commit()
    queue.enqueue(index, post.id)  # suspect
    db.session.commit()


def survives_a_failed_commit(post):
    try:
        db.session.add(post)
        db.session.commit()
    except ValueError:
        print("again")
    queue.enqueue(index, post.id)
    db.session.commit()


def left_to_the_framework(post):
    db.session.add(post)
    queue.enqueue(index, post.id)  # suspect


def by_statement(post_id):
    statement = update(Post).values(title="new")
    db.session.execute(statement)
    queue.enqueue(index, post_id)  # likely
    db.session.commit()


def only_reads(post_id):
    request.session.add("seen")
    db.session.execute("SELECT 1")
    queue.enqueue(index, post_id)
    db.session.commit()


def in_a_scope(post):
    with session_scope() as session:
        session.add(post)
        queue.enqueue(index, post.id)  # likely
    queue.enqueue(index, post.id)


@transactional
def decorated(post):
    db.session.add(post)
    queue.enqueue(index, post.id)  # likely


def in_a_unit(post):
    with UnitOfWork():
        db.session.add(post)
        queue.enqueue(index, post.id)  # likely


def now_or_after_the_request(post):
    def send():
        queue.enqueue(index, post.id)

    if "later" in g:
        g.later.append(lambda: send())
    else:
        send()


def uses_the_home_made_hook(post):
    db.session.add(post)
    now_or_after_the_request(post)
    db.session.commit()


def hold(post):
    g.setdefault("held", []).append(lambda: queue.enqueue(index, post.id))  # likely


def releases_too_soon(post):
    db.session.add(post)
    for send in g.pop("held", []):
        send()
    db.session.commit()


@event.listens_for(Post, "after_insert")
def inserted(mapper, connection, post):
    queue.enqueue(index, post.id)  # likely


@event.listens_for(db.session, "after_commit")
def committed(session):
    queue.enqueue(index, 1)
