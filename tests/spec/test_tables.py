import csv
import io
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul.spec.load import load_plan

JOBS = "command: echo {{sample_id}}\ntable: %s"
CLEAN = 'sample_id,home_city\n01,Zürich\n02,"Paris, FR"\n'
ROWS = [{"sample_id": "01", "home_city": "Zürich"}, {"sample_id": "02", "home_city": "Paris, FR"}]
SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": "sample_id\thome_city\r\n01\tZürich\r\n02\tParis, FR\r\n".encode("utf-16"),
    "Windows-1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "semicolons": "sample_id;home_city\n01;Zürich\n02;Paris, FR",
    "declared delimiter": "sep=|\nsample_id|home_city\n01|Zürich\n02|Paris, FR",
    "blank rows": "\n,\n" + CLEAN.replace("\n", "\n , \n\n"),
    "title": "Samples, 2024; final, really\n\n" + CLEAN,
    "padded title": "Sample ID,\n,\n" + CLEAN,
    "header spelling": CLEAN.replace("sample_id,home_city", " Sample ID ,HOME CITY"),
    "spaces after commas": 'sample_id, home_city\n01, Zürich\n02, "Paris, FR"\n',
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "pasted from Markdown": f"```csv\n{CLEAN}```\n",
    "commented header": "#" + CLEAN,
}


def save(*rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save("rows.xlsx")


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_spreadsheets_save_it_gives_the_same_jobs(load, write, form):
    write("rows.csv", SAVED[form])
    plan = load(JOBS % "rows.csv")
    assert [job.params for job in plan.jobs] == ROWS
    assert plan.jobs[0].id == "jobs/home_city=Z%C3%BCrich,sample_id=01"


@pytest.mark.parametrize("form", sorted(SAVED.keys() - {"title"}))
def test_the_header_is_found_even_when_the_step_names_no_column(load, write, form):
    write("rows.csv", SAVED[form])
    assert [job.params for job in load("command: x\ntable: rows.csv").jobs] == ROWS


def test_a_column_takes_the_spelling_of_the_job_file(load, write):
    write("rows.csv", "sample id,N,n,Other\na,1,2,3\n")
    plan = load("command: echo {{SampleID}} {{N}} {{n}}\ntable: rows.csv")
    assert plan.jobs[0].params == {"SampleID": "a", "N": "1", "n": "2", "other": "3"}


def test_the_unnamed_first_column_of_a_data_frame_is_kept(load, write):
    write("rows.csv", ",a,b\n0,x,y\n1,x,y\n")
    assert load("command: x\ntable: rows.csv").jobs[1].params == {"column_1": "1", "a": "x", "b": "y"}


def test_quotes_in_an_unquoted_tsv_are_text(load, write):
    write("rows.tsv", 'sample_id\tnote\n1\t"a" or b\n2\t5"\n')
    assert [job.params["note"] for job in load(JOBS % "rows.tsv").jobs] == ['"a" or b', '5"']


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("0,5", "decimal comma"),
        ("1/2/2024", "date"),
        (" a", "spaces"),
        ("#REF!", "error"),
        ("Total", "total"),
    ],
)
def test_a_doubtful_cell_is_kept_as_typed_and_pointed_out(load, write, cell, words):
    write("rows.csv", f"sample_id;n\na;1\n{cell};2\n")
    plan = load(JOBS % "rows.csv")
    assert plan.jobs[1].params["sample_id"] == cell
    (note,) = plan.notes
    assert note.startswith("rows.csv:3: ")
    assert words in note


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("sample_id\na\n\nb\na\n", "rows.csv:5: this row is a duplicate of line 2"),
        ("sample_id,Sample ID\na,b\n", "rows.csv:1: the column 'sample_id' is there twice"),
        ("sample_id,b\n1,2\nsample_id,b\n", "rows.csv:3: this row repeats the header"),
        ('sample_id,b\n"1\n1",2\n3;4\n', "rows.csv:4: this row has 1 of the table's 2 cells"),
        ("sample_id,b\n1,0,5\n", "rows.csv:2: '5' is in column 3"),
        ('sample_id,b\n1,"2\n3,4\n', "rows.csv:2: a quote in this row is never closed"),
        ("sample_id,b,c\n1,2,3\n\nSource: us\n", "rows.csv:4: this row has 1 of the table's 3 cells"),
        ("sample_id,b\nliver,2\nlu\0ng,3\n", "rows.csv:3: this line holds a NUL"),
        ("sample_id\n", "rows.csv: this table has a header but no rows"),
        ("\n", "rows.csv: this table is empty"),
        ("sampel_id\n1\n", "jobs.yaml:2: the step uses {{sample_id}}, which is no column"),
        (b"PK\x03\x04 torn", "rows.csv: this is not an xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "rows.csv: this is an old .xls"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(refusal, write, text, start):
    write("rows.csv", text)
    assert refusal(JOBS % "rows.csv").startswith(start)


def test_a_row_of_units_is_pointed_out(load, write):
    write("rows.csv", "sample_id,dose\n,mg\na,5\n")
    (note,) = load("command: echo {{dose}}\ntable: rows.csv").notes
    assert note.startswith("rows.csv:2: this row looks like units")


def test_a_missing_table_suggests_the_nearest_file(refusal, write):
    write("rows.csv")
    assert refusal(JOBS % "row.csv").endswith("row.csv does not exist\nDid you mean 'rows.csv'?")


cells = st.text(st.sampled_from("a1 ,;\t|\"'\né"), max_size=5)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_saves_is_read_back(pairs, delimiter):
    rows = [(*pair, str(number)) for number, pair in enumerate(pairs)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("x", "y", "z"), *rows])
    with open("rows.csv", "w", encoding="utf-8", newline="") as file:
        file.write(text.getvalue())
    assert [job.values for job in load_plan({"command": "echo {{x}}", "table": "rows.csv"}).jobs] == rows


def test_a_workbook_gives_numbers_and_dates_as_people_write_them(load):
    cases = [
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (-0.00001, "General", "-0.00001"),
        (123456789012345, "General", "123456789012345"),
        (6.02e23, "General", "6.02e+23"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (1.234, "0.0", "1.234"),
        (0.25, "0%", "0.25"),
        ("01", "@", "01"),
        (True, "General", "TRUE"),
        (date(2024, 3, 1), "dd/mm/yyyy", "2024-03-01"),
        (datetime(2024, 3, 2), "yyyy-mm-dd hh:mm", "2024-03-02 00:00:00"),
        (time(9, 30), "h:mm", "09:30:00"),
        (timedelta(hours=26), "[h]:mm:ss", "26:00:00"),
    ]

    def apply_formats(sheet):
        for number, (_, form, _) in enumerate(cases, 4):
            sheet.cell(number, 1).number_format = form

    save(
        ["All of our samples"],
        [],
        ["Sample ID", "note"],
        *([case[0]] for case in cases),
        change=apply_formats,
    )
    assert [job.values for job in load(JOBS % "rows.xlsx").jobs] == [(case[2], "") for case in cases]


@pytest.mark.parametrize(
    ("cell", "merged", "words"),
    [("=1+1", None, "formula with no stored value"), ("#DIV/0!", None, "error"), ("a", "A2:A3", "merged")],
)
def test_a_cell_with_no_sure_value_is_refused(refusal, cell, merged, words):
    save(["sample_id", "n"], [cell, 1], ["b", 2], change=lambda sheet: merged and sheet.merge_cells(merged))
    message = refusal(JOBS % "rows.xlsx")
    assert message.startswith("rows.xlsx[Sheet]:2: the cell A2 ")
    assert words in message


def test_a_formula_gives_its_stored_value(load):
    save(["sample_id", "n"], ["=1+1", "a"])
    with zipfile.ZipFile("rows.xlsx") as old, zipfile.ZipFile("saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>"))
    assert load(JOBS % "saved.xlsx").jobs[0].values == ("2", "a")


def test_the_sheet_is_the_one_with_the_columns_or_must_be_named(load, refusal):
    def add(title, *rows):
        book = openpyxl.load_workbook("rows.xlsx")
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        book.save("rows.xlsx")

    save(["Read me first"], ["Some words"])
    add("May", ["sample_id"], ["a"])
    assert load(JOBS % "rows.xlsx").jobs[0].values == ("a",)
    add("June", ["sample_id"], ["b"])
    assert "could be the table: May, June" in refusal(JOBS % "rows.xlsx")
    assert load(JOBS % "{path: rows.xlsx, sheet: June}").jobs[0].values == ("b",)
    assert "Did you mean 'June'?" in refusal(JOBS % "{path: rows.xlsx, sheet: Juni}")
