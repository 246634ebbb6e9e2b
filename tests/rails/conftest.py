from tests.mariadb_server import mariadb, mariadb_port  # noqa: F401
from tests.redis_server import redis_url  # noqa: F401
