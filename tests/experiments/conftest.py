from tests.calls.conftest import model, server

__all__ = ["model", "server"]
