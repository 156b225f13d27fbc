"""Files whose header, comments, sections, delimiter or encoding could be read in more than one way."""

import re

import openpyxl
import pytest
import yaml

from outhaul.spec.model import Table

SHEET = """\
[Header]
RunName,May
Description,pilot

[Reads]
Read1Cycles,151

[Lane_Data]
Sample_ID,Index,Description
A1,ACGT,liver
A2,TTGA,lung

[Upload_Settings]
Version,3

[Upload_Data]
Sample_ID,Project,Library
A1,mice,L1
"""
LANE = [("A1", "ACGT", "liver"), ("A2", "TTGA", "lung")]


def jobs(table, *columns):
    return f"command: echo {' '.join('{{' + column + '}}' for column in columns)}\ntable: {table}"


def values(plan):
    return [job.values for job in plan.jobs]


def offered(message):
    """The tables that a message offers, as a user would paste them."""
    return re.findall(r"table: (\{.*?\})", message)


def save_workbook(text):
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append(line.split(","))
    book.save("t.xlsx")


def test_a_row_behind_a_hash_is_skipped_with_a_note_that_offers_to_keep_it(load, write):
    write("t.csv", "well,dose\nA1,5\n#A2,6\nA3,7\n#A4,8\n")
    plan = load(jobs("t.csv", "well"))
    assert values(plan) == [("A1", "5"), ("A3", "7")]
    (note,) = plan.notes
    assert note.startswith("t.csv:3: this row and 1 more start with #")
    kept = load(jobs(*offered(note), "well"))
    assert ([row[0] for row in values(kept)], kept.notes) == (["A1", "#A2", "A3", "#A4"], ())


@pytest.mark.parametrize(
    ("text", "wells"),
    [
        ("well,dose\n#1,5\n#2,6\n", ["#1", "#2"]),
        ('well,dose\n"#1",5\nA2,6\n', ["#1", "A2"]),
        ('well,dose\nA1,5\n# odd, "open quote\nA2,"6"\n', ["A1", "A2"]),
        ('well,dose\nA1,5\n"# spilled, twice",\n', ["A1"]),
        ("#well,dose\nA1,5\n#A2,6\n", ["A1"]),
        ("#well,dose\nwell,dose\nA1,5\n", ["A1"]),
        ("# plate 4, day 2\nwell,dose\nleft,high\n", ["left"]),
        ("".join(f"##line={number}\n" for number in range(80)) + "#well\tdose\nA1\t5\n", ["A1"]),
    ],
    ids=lambda value: repr(value)[:40],
)
@pytest.mark.parametrize("columns", [["well"], []])
def test_comments_are_told_from_values_and_from_the_header(load, write, text, wells, columns):
    write("t.csv", text)
    assert [job.params["well"] for job in load(jobs("t.csv", *columns)).jobs] == wells


def test_a_chosen_comment_marker_always_skips_and_needs_no_note(load, refusal, write):
    write("t.csv", "well\n//A1\n#A2\n")
    plan = load(jobs("{path: t.csv, comment: //}", "well"))
    assert (values(plan), plan.notes) == ([("#A2",)], ())
    write("t.csv", "well\n#A1\n")
    assert "no rows" in refusal(jobs("{path: t.csv, comment: '#'}", "well"))


def test_a_workbook_has_comments_too(load):
    save_workbook("well,dose\nA1,5\n#A2,6")
    assert values(load(jobs("t.xlsx", "well"))) == [("A1", "5")]


@pytest.mark.parametrize(
    "text",
    [
        "tube,kind\nt1,blank\nt2,tumour\nt3,normal\n",
        "tube,kind\nt1,blank\n\nt2,tumour\nt3,normal\n",
        "tube,kind\nleft,tumour\nright,normal\n",
        "tube,kind\nleft,tumour\nt2,normal\n",
        "#tube,kind\nleft,tumour\nright,normal\n",
        "Biopsies\n\ntube,kind\nt1,blank\nt2,tumour\n",
        "kind\nblank\ntumour\nnormal\n",
        "kind\tage\nt1\t5\ttumour\nt2\t6\tnormal\n",
    ],
)
def test_a_row_of_data_that_holds_a_wanted_name_is_not_taken_for_the_header(refusal, write, text):
    write("t.csv", text)
    assert "the step uses {{tumour}}, which is no column" in refusal(jobs("t.csv", "tumour"))


def test_nor_is_a_row_that_holds_several(refusal, write):
    write("t.csv", "donor,first,second\nd1,tumour,normal\nd2,normal,tumour\n")
    assert "Line 2 has that name, but looks like data" in refusal(jobs("t.csv", "tumour", "normal"))


@pytest.mark.parametrize("above", ["Owner,Kim\n", "Owner,Kim\nYear,2024\n\n", "Tubes, all of them\n"])
def test_notes_as_wide_as_the_table_are_skipped_where_the_header_stands_out(load, write, above):
    write("t.csv", f"{above}tube,kind\nt1,blank\nt2,normal\n")
    assert values(load(jobs("t.csv", "tube"))) == [("t1", "blank"), ("t2", "normal")]


def test_where_it_does_not_the_message_offers_its_line(load, refusal, write):
    write("t.csv", "Owner,Kim\ntube,kind\nleft,blank\n")
    (table,) = offered(refusal(jobs("t.csv", "tube")))
    plan = load(jobs(table, "tube"))
    assert (values(plan), plan.notes) == ([("left", "blank")], ())


@pytest.mark.parametrize("columns", [["tags"], []])
def test_a_single_column_whose_values_hold_a_semicolon_keeps_every_row(load, write, columns):
    write("t.csv", "tags\nwet;cold\ndry;hot\ndry;cold\n")
    assert values(load(jobs("t.csv", *columns))) == [("wet;cold",), ("dry;hot",), ("dry;cold",)]


def test_if_they_hold_a_comma_the_message_offers_both_readings(load, refusal, write):
    write("t.csv", "tags\nwet,cold\ndry,hot\n")
    readings = [values(load(jobs(table))) for table in offered(refusal(jobs("t.csv")))]
    assert readings == [[("dry", "hot")], [("wet,cold",), ("dry,hot",)]]


@pytest.mark.parametrize("columns", [["id"], []])
def test_a_list_with_no_header_is_refused_with_the_key_that_reads_it(load, refusal, write, columns):
    write("t.txt", "P07\nP08\nP09\n")
    table = offered(refusal(jobs("t.txt", *columns)))[-1]
    assert values(load(jobs(table, *columns))) == [("P07",), ("P08",), ("P09",)]


@pytest.mark.parametrize(
    ("text", "keys", "rows"),
    [
        ("a;b\nc d\n", "columns: id", [("a;b",), ("c d",)]),
        ("# ids\na,1\t2\nb,3\t4\n#c\t5\n", "columns: [id, n]", [("a,1", "2"), ("b,3", "4")]),
        ("x,x\na,1\n", "columns: [id, n], header: 1", [("a", "1")]),
        ("[A]\nx\n[B]\ny\nz\n[C]\nw\n", "columns: id, section: B", [("y",), ("z",)]),
        ('  id   n\n  a \t 1 \n"b c" 2\n', "delimiter: space", [("a", "1"), ("b c", "2")]),
        ("id:n\na,b:1\n", "delimiter: ':'", [("a,b", "1")]),
        ("id\tn\na\t1\n", r"delimiter: \t", [("a", "1")]),
    ],
)
def test_keys_say_what_cannot_be_told(load, write, text, keys, rows):
    write("t.txt", text)
    assert values(load(jobs(f"{{path: t.txt, {keys}}}", "id"))) == rows


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("columns: [id, n]", "t.csv:1: this row is a header, but columns says"),
        ("columns: [id]", "'n' is in column 2, which has no name in columns"),
        ("columns: [id, id]", "the column 'id' is there twice"),
        ("columns: [ids, n]", "Did you mean 'ids'?"),
        ("columns: []", "at least 1 item"),
        ("header: 9", "no row of the table in t.csv starts on line 9"),
        ("header: false", "If there is none, give columns"),
        ("delimiter: ab", "'ab' cannot separate cells"),
        ("encoding: klingon", "'klingon' is not an encoding"),
        ("encoding: base64", "'base64' is not an encoding"),
        ("encoding: utf-32", "this is not text in utf-32"),
        ("section: Data", "t.csv has no section 'Data'"),
        ("delimeter: x", "Did you mean 'delimiter'?"),
    ],
)
def test_a_key_that_does_not_fit_the_file_is_refused(refusal, write, keys, words):
    write("t.csv", "id,n\na,1\n")
    assert words in refusal(jobs(f"{{path: t.csv, {keys}}}", "id"))


def test_a_workbook_takes_no_delimiter(refusal):
    save_workbook("id\na")
    assert "is a workbook, so it has no delimiter" in refusal(jobs("{path: t.xlsx, delimiter: tab}"))


def test_the_keys_survive_being_stored():
    table = Table(**yaml.safe_load("{path: a, columns: id, delimiter: tab, comment: false, section: [Data]}"))
    assert Table.model_validate(table.model_dump(mode="json", exclude_unset=True)) == table
    assert (table.columns, table.delimiter, table.comment, table.section) == (["id"], "\t", False, "Data")


@pytest.fixture(params=["typed", "padded", "semicolons", "workbook"])
def sheet(request, write):
    if request.param == "workbook":
        save_workbook(SHEET)
        return "t.xlsx"
    padded = "".join(f"{line}{',' * (2 - line.count(','))}\r\n" for line in SHEET.splitlines())
    write("t.csv", {"typed": SHEET, "padded": padded, "semicolons": padded.replace(",", ";")}[request.param])
    return "t.csv"


@pytest.mark.parametrize("columns", [["index"], ["sample_id", "description"]])
def test_the_table_is_the_section_with_the_columns_and_ends_with_it(load, sheet, columns):
    assert values(load(jobs(sheet, *columns))) == LANE


@pytest.mark.parametrize("columns", [["sample_id"], []])
def test_where_several_sections_fit_the_message_offers_one(load, refusal, sheet, columns):
    message = refusal(jobs(sheet, *columns))
    assert "could be the table: Lane_Data, Upload_Data\n" in message
    assert values(load(jobs(*offered(message), *columns))) == LANE
    assert values(load(jobs(f"{{path: {sheet}, section: upload_data}}", *columns))) == [("A1", "mice", "L1")]


def test_a_section_may_follow_a_long_one(load, write):
    write("t.csv", "[Settings]\n" + "".join(f"key{n};on\n" for n in range(80)) + "[Data]\nid;n\na;1\n")
    assert values(load(jobs("t.csv", "id"))) == [("a", "1")]


def test_sections_with_one_name_are_told_apart_by_the_line_of_the_header(load, refusal, write):
    write("t.csv", "[Data]\nid,n\na,1\n[Data]\nid,n\nb,2\n")
    assert values(load(jobs(*offered(refusal(jobs("t.csv", "id"))), "id"))) == [("a", "1")]


@pytest.mark.parametrize(
    ("text", "rows"), [("id\n[a]\n[b]\n", [("[a]",), ("[b]",)]), ("[id]\na\nb\n", [("a",), ("b",)])]
)
def test_brackets_round_a_value_or_a_name_start_no_section(load, write, text, rows):
    write("t.csv", text)
    assert values(load(jobs("t.csv", "id"))) == rows


def test_a_section_that_starts_inside_a_table_makes_no_job(load, refusal, write):
    write("t.csv", "id,n\na,1\n[late]\nb,2\n")
    assert values(load(jobs(*offered(refusal(jobs("t.csv", "id"))), "id"))) == [("a", "1"), ("b", "2")]


def test_missing_last_cells_are_empty_with_a_note(load, write):
    write("t.tsv", "id\tleft\tright\na\t1\t2\nb\t3\nc\n")
    plan = load(jobs("t.tsv", "id"))
    assert values(plan) == [("a", "1", "2"), ("b", "3", ""), ("c", "", "")]
    assert plan.notes[0].startswith("t.tsv:3: this row and 1 more have fewer than 3 cells")


@pytest.mark.parametrize(("text", "keys"), [("id n\na 1\n", ""), ("a 1\n", ", columns: [id, n]")])
def test_cells_between_spaces_are_refused_with_the_key_that_reads_them(load, refusal, write, text, keys):
    write("t.txt", text)
    (table,) = offered(refusal(jobs(f"{{path: t.txt{keys}}}", "id")))
    assert values(load(jobs(table, "id"))) == [("a", "1")]


@pytest.mark.parametrize(
    "text",
    [
        '"id" "dose"\n"1" "a, b" 0.5\n"2" "5\\" c" NA\n',
        '"id"\t"dose"\n"1"\t"a, b"\t0.5\n"2"\t"5\\" c"\tNA\n',
        '"","id","dose"\n"1","a, b",0.5\n"2","5"" c",NA\n',
    ],
    ids=["write.table", "write.table with tabs", "write.csv"],
)
@pytest.mark.parametrize("columns", [["id"], []])
def test_what_r_writes_is_read(load, write, text, columns):
    write("t.txt", text)
    assert [job.params for job in load(jobs("t.txt", *columns)).jobs] == [
        {"column_1": "1", "id": "a, b", "dose": "0.5"},
        {"column_1": "2", "id": '5" c', "dose": "NA"},
    ]


@pytest.mark.parametrize(
    ("text", "row"), [('"x"\n"1" "a b"\n', ("1", "a b")), ('"x" "y"\n"a b" 2\n', ("a b", "2"))]
)
def test_so_is_a_vector_and_a_frame_without_row_names(load, write, text, row):
    write("t.txt", text)
    assert values(load(jobs("t.txt", "x"))) == [row]


def test_row_names_without_quotes_are_refused_with_the_keys_that_read_them(load, refusal, write):
    write("t.tsv", "id\tdose\n1\ta\t5\n")
    table = offered(refusal(jobs("t.tsv", "id")))[-1]
    assert load(jobs(table, "id")).jobs[0].params == {"column_1": "1", "id": "a", "dose": "5"}


def test_another_steps_use_of_the_runs_id_leaves_a_run_column_readable(load, write):
    write("t.csv", "Run,n\nERR5,1\n")
    plan = load("steps: {a: {table: t.csv, command: 'x {{n}}'}, b: {command: 'x {{run}}'}}")
    assert plan.jobs[0].params == {"Run": "ERR5", "n": "1"}


@pytest.mark.parametrize("column", ["Run", "run", "JOB"])
@pytest.mark.parametrize("is_used", [False, True])
def test_a_column_named_run_or_job_starts_with_a_capital(load, write, column, is_used):
    write("t.csv", f"{column},id\nERR5,a\n")
    plan = load(jobs("t.csv", "id", *[column.title()] * is_used))
    assert plan.jobs[0].params == {column.title(): "ERR5", "id": "a"}


@pytest.mark.parametrize("table", ["t.csv", "[{run: ERR5}]", "{match: '{run}.fq'}"])
def test_the_id_of_the_run_is_never_silently_taken_for_such_a_column(load, refusal, write, table):
    write("t.csv", "Run\nERR5\n")
    write("ERR5.fq")
    assert "Write {{Run}} for the column" in refusal(jobs(table, "run"))
    plan = load(jobs(table, "Run", "run"))
    assert plan.job_spec(plan.jobs[0], "run-1").command == "echo 'ERR5' 'run-1'"


def test_the_note_on_a_guessed_encoding_shows_a_value_and_offers_the_key(load, write):
    write("t.csv", "n,town\n1,Минск\n".encode("cp1251"))
    (note,) = load(jobs("t.csv", "town")).notes
    assert "'Ìèíñê'" in note
    plan = load(jobs(*offered(note), "town"))
    assert (values(plan), plan.notes) == ([("1", "Минск")], ())


@pytest.mark.parametrize(("column", "encoding"), [("город", "cp1251"), ("町、村", "shift_jis")])
def test_a_refusal_that_the_encoding_may_cause_offers_it(load, refusal, write, column, encoding):
    write("t.csv", f"{column}\nx\n".encode(encoding))
    name = column.replace("、", "_")
    assert "encoding: " in refusal(jobs("t.csv", name))
    assert values(load(jobs(f"{{path: t.csv, encoding: {encoding}}}", name))) == [("x",)]


def test_comments_whose_quotes_run_on_to_the_end_are_not_read_over_and_over(refusal, write):
    write("t.csv", "id,n\na,1\n" + '#","\n' * 100_000)
    assert "a quote in this row is never closed" in refusal(jobs("{path: t.csv, delimiter: comma}", "id"))


def test_a_very_wide_header_is_not_compared_with_each_of_thousands_of_comments(load, write):
    write("t.csv", "#x\n" * 9_000 + f"id{',' * 100_000}\na1\n")
    assert values(load(jobs("{path: t.csv, delimiter: comma}", "id"))) == [("a1",)]


def test_a_file_of_countless_sections_is_refused(refusal, write):
    write("t.csv", "[a]\nid\n1\n" * 1_001)
    assert "over 1,000 sections" in refusal(jobs("t.csv", "id"))


def test_a_column_may_follow_a_thousand_blank_ones(load, write):
    write("t.csv", "".join(f"{',' * 1_000}{cell}\n" for cell in ("id", "a")))
    assert values(load(jobs("{path: t.csv, delimiter: comma}", "id"))) == [("a",)]
