from tests.support.permissions import project

__all__ = ["project"]
