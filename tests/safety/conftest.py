from tests.support.gate import project

__all__ = ["project"]
