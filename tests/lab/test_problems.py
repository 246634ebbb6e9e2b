from racekit.lab.scheduling.scheduler import Scheduler
from racekit.lab.strategies import STRATEGIES


def problem_of(experiment):
    outcome = experiment.explore(STRATEGIES["direct"])
    assert not outcome.exhausted
    return outcome.problem


def deadlocking(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            db.execute(PAY)
            enqueue(work, 1)
            db.execute("UPDATE stock SET units = 9")
    """
    job = """
        @paid_job
        def work(job, key):
            job.write.execute("UPDATE stock SET units = 8")
            job.write.execute(STATUS + " FOR UPDATE")
            job.send("mail")
    """
    return shop(request, job)


def test_a_deadlock_names_both_sides(shop):
    problem = problem_of(deadlocking(shop))
    assert problem.name == "deadlock"
    assert "the request at shop.py:19 waits for a lock that the job work holds" in str(problem)
    assert "the job work at shop.py:25 waits" in str(problem)


def test_a_deadlock_that_the_server_ends_first_is_no_verdict(shop, monkeypatch):
    experiment = deadlocking(shop)
    blockers = experiment.env.blockers

    def too_late(backend):
        """As on a machine so busy that the server's own check comes first."""
        while (found := blockers(backend)) and backend in blockers(found[0]):
            pass
        return found

    monkeypatch.setattr(experiment.env, "blockers", too_late)
    assert problem_of(experiment).name == "deadlock"


def test_waiting_outside_the_database_is_a_hang(shop, tmp_path, monkeypatch):
    stuck = tmp_path / "stuck"
    request = f"""
        import pathlib, threading

        @scenario.request
        def request(db, enqueue):
            db.execute(PAY)
            enqueue(work, 1)
            pathlib.Path({str(stuck)!r}).touch(), threading.Event().wait()
    """
    # The steps before it may take any time on a busy machine.
    check = Scheduler._check_patience
    monkeypatch.setattr(Scheduler, "_check_patience", lambda *a: stuck.exists() and check(*a))
    problem = problem_of(shop(request, timeout=0.05))
    assert problem.name == "hang"
    assert "the request at shop.py:21" in str(problem)


def test_polling_without_a_limit_is_a_hang(shop):
    job = """
        @paid_job
        def work(job, key):
            while job.read.execute(STATUS).fetchone()[0] != "paid":
                pass
            job.send("mail")
    """
    assert "has not ended after 2,000 steps" in str(problem_of(shop(job=job)))


def test_a_script_that_changes_between_runs_is_nondeterministic(shop):
    request = """
        import itertools
        runs = itertools.count()

        @scenario.request
        def request(db, enqueue):
            if next(runs) % 2:
                db.execute("SELECT 1")
            db.execute(PAY)
            enqueue(work, 1)
    """
    assert problem_of(shop(request)).name == "nondeterministic"
