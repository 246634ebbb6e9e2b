from club import jobs, members


def test_own_enqueue_function_after_the_block():
    jobs.spool.clear()
    members.admit_then_order_card()
    assert len(jobs.spool) == 1


def test_mail_allowed_for_one_caller():
    assert members.refuse() == 1
