from tests.runtime.conftest import fresh  # noqa: F401
