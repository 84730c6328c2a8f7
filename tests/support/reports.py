"""Cells for the tests of reports."""

from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def answer(text, figures=()):
    marks = {"version": 1, "author": "agent", "answer": "8d0c5a77", "figures": {"version": 1, "items": list(figures)}}
    return new_markdown_cell(text, metadata={"ipy_agent": marks})


def shown(data):
    return new_code_cell("show()", outputs=[new_output("display_data", data)])


def result(name, text):
    return new_code_cell(name, id=name, execution_count=1, outputs=[new_output("stream", text=text)])
