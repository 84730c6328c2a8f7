"""A workbook with shared strings, as Excel saves it and openpyxl does not."""

import io
import zipfile

import openpyxl

_SPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"


def write_workbook(path, strings):
    """A row for each of `strings`, which are XML, with five numbers beside it. A second sheet has the last again."""

    def sheet(numbers):
        rows = "".join(f'<row><c t="s"><v>{n}</v></c>{f"<c><v>{n / 8}</v></c>" * 5}</row>' for n in numbers)
        return f'<worksheet {_SPACE}><dimension ref="A1:F{len(numbers)}"/><sheetData>{rows}</sheetData></worksheet>'

    book = openpyxl.Workbook()
    book.create_sheet()
    book.save(empty := io.BytesIO())
    with zipfile.ZipFile(empty) as source:
        parts = {name: source.read(name).decode() for name in source.namelist()}
    entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{_TYPE}"/>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", f"{entry}</Types>")
    parts["xl/sharedStrings.xml"] = f"<sst {_SPACE}><si>{'</si><si>'.join(strings)}</si></sst>"
    parts["xl/worksheets/sheet1.xml"] = sheet(range(len(strings)))
    parts["xl/worksheets/sheet2.xml"] = sheet([len(strings) - 1])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
