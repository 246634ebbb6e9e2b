"""What the reader's own test module would have above a block of the manual."""

# ruff: noqa: F401

import pytest
from django.core import mail
from django.db import transaction

from shop.models import Order, Receipt
from shop.tasks import send_receipt


@pytest.fixture
def order(transactional_db):
    return Order.objects.create(id=1, email="buyer@example.com")
