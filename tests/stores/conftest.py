from tests.stores.servers import (  # noqa: F401
    durable_location,
    location,
    new_location,
    postgres_server,
    redis_server,
    server,
)
