import os

import django
import pytest
from django.core.management import call_command
from django.db import transaction
from django.test.utils import setup_test_environment

os.environ["DJANGO_SETTINGS_MODULE"] = "club.settings"
django.setup()
setup_test_environment()
call_command("migrate", run_syncdb=True, verbosity=0)


@pytest.fixture(params=["wrapped", "committed"], autouse=True)
def database(request):
    """A wrapper of the project's own making, which Django does not mark as a test's."""
    if request.param == "committed":
        yield
        return
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
