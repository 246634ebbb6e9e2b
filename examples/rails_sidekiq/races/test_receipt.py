from shop import running


def test_every_customer_gets_a_receipt(racekit_postgres):
    with running(racekit_postgres.conninfo) as shop:
        jobs = shop.serve([True] * 50)
    lost = sum(job["early"] for job in jobs if job["task"] == "receipt")
    assert not lost, f"{lost} of 50 receipts were lost"
