from types import SimpleNamespace

from ipykernel.ipkernel import IPythonKernel


class Kernel(IPythonKernel):
    """As in Colab, the traceback of an ImportError reaches the shell as an object, and not as a list."""

    def __init__(self, **options):
        super().__init__(**options)

        def show(shell, kind, error, traceback, tb_offset=None):
            lines = shell.InteractiveTB.structured_traceback(kind, error, traceback)
            shell._showtraceback(kind, error, SimpleNamespace(stb=lines))

        usual = self.shell._showtraceback
        self.shell._showtraceback = lambda kind, error, lines: usual(kind, error, getattr(lines, "stb", lines))
        self.shell.set_custom_exc((ImportError,), show)
