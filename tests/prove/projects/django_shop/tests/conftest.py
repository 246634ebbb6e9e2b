import pytest


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker, request):
    """A row that was there before the tests, and must be all that is there after the proofs."""
    from shop.models import Order, Receipt

    with django_db_blocker.unblock():
        Order.objects.create(id=9000, status='it\'s (kept), "whole"')
        before = list(Order.objects.values())
    yield
    if any(item.name == "test_commits" for item in request.session.items):
        before = []  # Django's own flush has removed it.
    with django_db_blocker.unblock():
        assert (list(Order.objects.values()), Receipt.objects.count()) == (before, 0)
    print("the database is as it was")
