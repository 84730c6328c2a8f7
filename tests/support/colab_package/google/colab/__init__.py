"""A stand-in for `google.colab`, which no registry has: the parts that we or anywidget call. See ../../../colab.py."""

from google.colab import _message, output, userdata

__all__ = ["_message", "output", "userdata"]
