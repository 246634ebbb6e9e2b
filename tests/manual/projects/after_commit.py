# ruff: noqa: F821
from unittest.mock import Mock

import sqlalchemy

send_receipt = Mock()
# BLOCK: racekit.install()
connection = sqlalchemy.create_engine("sqlite://").connect()
# BLOCK: ignore_transaction

with connection.begin_nested():
    connection.exec_driver_sql("CREATE TABLE orders (id int)")
    schedule_receipt(7)
    print(send_receipt.delay.mock_calls)
print(send_receipt.delay.mock_calls)
