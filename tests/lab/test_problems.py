from racekit.lab.strategies import STRATEGIES


def problem_of(experiment):
    outcome = experiment.explore(STRATEGIES["direct"])
    assert not outcome.exhausted
    return outcome.problem


def test_a_deadlock_names_both_sides(shop):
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
    problem = problem_of(shop(request, job))
    assert problem.name == "deadlock"
    assert "the request at shop.py:19 waits for a lock that the job work holds" in str(problem)
    assert "the job work at shop.py:25 waits" in str(problem)


def test_waiting_outside_the_database_is_a_hang(shop):
    request = """
        import threading

        @scenario.request
        def request(db, enqueue):
            db.execute(PAY)
            enqueue(work, 1)
            threading.Event().wait()
    """
    problem = problem_of(shop(request, timeout=1))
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
