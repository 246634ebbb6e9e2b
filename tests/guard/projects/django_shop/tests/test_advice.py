from shop import checkout, customers, risky


def test_receiver_with_no_transaction(database, queued):
    customers.register("Ada")
    assert queued() == ["sync_customer"]


def test_callbacks_never_ran(db, queued):
    risky.place_with_unrun_hook()
    assert queued() == []


def test_callbacks_of_a_request_never_ran(db, client, atomic_requests, queued):
    client.post("/subscribe/")
    assert queued() == []


def test_callbacks_share_a_loop_variable(database, queued, run_callbacks):
    with run_callbacks():
        risky.place_several()
    assert queued() == ["send_receipt", "send_receipt"]


def test_callback_holds_a_deleted_instance(order, queued, run_callbacks):
    with run_callbacks():
        risky.cancel(order)
    assert queued() == ["send_receipt"]


def test_write_after_enqueue(order, queued):
    risky.enqueue_then_pay(order)
    assert queued() == ["send_receipt"]


def test_write_after_on_commit(order, queued, run_callbacks):
    with run_callbacks():
        risky.hook_then_pay(order)
    assert queued() == ["send_receipt"]


def test_task_replaced_by_a_fake(database, monkeypatch):
    class FakeTask:
        __slots__ = ("order_id",)

        def delay(self, order_id):
            self.order_id = order_id

    fake = FakeTask()
    monkeypatch.setattr(checkout, "print_label", fake)
    checkout.place_labelled_order()
    assert fake.order_id
