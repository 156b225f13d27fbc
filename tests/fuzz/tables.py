"""Fuzzes the readers of tables and workbooks. Any error but `BadInput` is a fault, and so is a hang.

    pip install atheris
    python -m tests.fuzz.tables [text | parts | values] -max_total_time=100

`text`, the default, changes a CSV file. `parts` changes one XML file of a workbook, and `values` only the
values in those files, which keeps them well-formed.
Other arguments go to libFuzzer. It saves an input that fails, which runs again if its file is named.
"""

import io
import re
import sys
import tempfile
import warnings
import zipfile
from datetime import date, timedelta
from pathlib import Path

import atheris
import openpyxl

with atheris.instrument_imports(include=["outhaul"]):
    import outhaul.spec.workbook  # noqa: F401
    from outhaul.errors import BadInput
    from outhaul.spec.table import parse_table
    from outhaul.spec.table_keys import Table
    from outhaul.spec.tree import UNUSABLE

WANTED = [set(), {"id"}, {"id", "n"}, {"Run"}]
KEYS = [
    {},
    {},
    {"columns": ["id"]},
    {"columns": ["id", "n"]},
    {"columns": ["id", "n"], "header": 1},
    {"header": 3},
    {"section": "Data"},
    {"section": "Data", "header": 5},
    {"comment": False},
    {"comment": "["},
    {"delimiter": " "},
    {"delimiter": "#"},
    {"encoding": "utf-7"},
    {"sheet": "Sheet"},
]
TABLES = [Table(path="t", **keys) for keys in KEYS]
TEXTS = [
    b'id,n\na,1\n#b,2\n"c\nd",3\ne\n',
    b"Our title\n\nid; n\na; 0,5\nTotal; 1\n",
    b"[Header],\nk,v\n\n[Data],\nid,n\na,1\n[More]\nid\nb\n",
    b'"id" "n"\n"1" "a\\"b" 2\n',
    b"sep=|\nRun|id\n\xe9|1\n",
    b"```csv\n##x\n#id\tn\na\t1\n```\n",
    "id\tn\r\na\t1\r\n".encode("utf-16"),
]


def workbook_parts():
    book = openpyxl.Workbook()
    for row in (["[Data]"], ["id", "n"], ["a", 1.5], [date(2024, 3, 1), True], ["#b", timedelta(hours=30)]):
        book.active.append(row)
    book.active["B3"].number_format = "0.00"
    book.active.merge_cells("A1:B1")
    book.create_sheet("Other").append(["=1+1"])
    saved = io.BytesIO()
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "theme" not in name}


PARTS = workbook_parts()
SPOTS = [
    (name, *found.span())
    for name in ("xl/worksheets/sheet1.xml", "xl/workbook.xml", "xl/styles.xml", "xl/sharedStrings.xml")
    for found in re.finditer(rb'(?<==")[^"/]*(?=")|(?<=>)[^<]+(?=</)', PARTS.get(name, b""))
]
VALUES = [
    b"1e999",
    b"nan",
    b"-1",
    b"XFD9",
    b"9" * 30,
    b"_x0000_",
    b"_xD800_",
    b"d",
    b"e",
    b"[h]",
    b"hidden",
    b"",
]


def packed(changed):
    """Changes to the packed bytes would only fail a checksum."""
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in {**PARTS, **changed}.items():
            archive.writestr(name, content)
    return saved.getvalue()


def as_text(choice, content):
    return "t.tsv" if choice % 2 else "t.csv", content


def as_part(choice, content):
    return "t.xlsx", packed({list(PARTS)[choice % len(PARTS)]: content})


def as_values(choice, content):
    """Each line's first byte chooses a spot, and the rest is its new value."""
    edits = {SPOTS[(line[0] + choice) % len(SPOTS)]: line[1:] for line in content.split(b"\n") if line}
    changed = dict(PARTS)
    for (name, start, end), value in sorted(edits.items(), reverse=True):
        changed[name] = changed[name][:start] + re.sub(rb'[^ -~]|["<&]', b"", value) + changed[name][end:]
    return "t.xlsx", packed(changed)


MODES = {
    "text": (as_text, TEXTS),
    "parts": (as_part, list(PARTS.values())),
    "values": (as_values, [bytes([spot]) + value for value in VALUES for spot in range(11, 70, 3)]),
}


def read(make, data):
    """The first bytes choose the step's columns, the table's keys and how the rest is used."""
    if len(data) < 3:
        return
    wanted, given = WANTED[data[0] % len(WANTED)], TABLES[data[1] % len(TABLES)]
    name, content = make(data[2], data[3:])
    try:
        axis = parse_table(content, name, given, wanted, wanted, [], "jobs.yaml:1")
    except BadInput as error:
        remedy = error.remedy
    else:
        assert wanted <= set(axis.names)
        assert axis.size == len(set(axis.rows)) > 0
        assert all(len(row) == len(axis.names) and not UNUSABLE.search("".join(row)) for row in axis.rows)
        return
    assert remedy


def main():
    make, seeds = next((MODES[word] for word in sys.argv if word in MODES), MODES["text"])
    options = [word for word in sys.argv[1:] if word not in MODES]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(bytes([1, 0, number % 256]) + seed)
        inputs = [] if any(not word.startswith("-") for word in options) else [corpus]
        atheris.Setup([sys.argv[0], "-timeout=20", *options, *inputs], lambda data: read(make, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
