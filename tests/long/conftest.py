from tests.integration.conftest import public, sealed  # noqa: F401
