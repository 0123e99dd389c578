"""A table reads the same in every file format, and in every way that people save it."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from latentwatch.core.errors import BadInput
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.readers.csv.reader import rows_from_text
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema import Column, Schema
from latentwatch.data.schema.infer import infer_schema
from latentwatch.data.sources import batch_from
from latentwatch.service.ingest.native import Csv
from support.fitting import read_reference
from support.samples import customers, records
from support.tables import load_table

RNG = np.random.default_rng(0)
FRAME = customers(120, seed=1).assign(
    city=RNG.choice(["Genève", "São Paulo", 'a "big", old town'], 120),
    income=RNG.uniform(0, 9000, 120).round(2),
    store=RNG.choice(["0042", "0107"], 120),
    emb=RNG.normal(size=(120, 2)).round(3).tolist(),
)
FRAME.loc[3, ["age", "plan", "emb"]] = None


def read(rows, **options):
    table = load_table(rows, ReadOptions(**options))
    schema = infer_schema(table)
    batch = batch_from(schema, table)
    return schema.monitored, np.nan_to_num(batch.numbers, nan=-1).round(9).tolist(), batch.categories.tolist()


def csv(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options)


def workbook(path, **sheets):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)


def grouped(thousands, point):
    text = FRAME.income.map("{:,.2f}".format).str.translate({ord(","): thousands, ord("."): point})
    return csv(FRAME.assign(income=text), sep=";", decimal=point)


SAVED = {
    "plain": csv(),
    "with its index": csv(index=True),
    "tabs": csv(sep="\t", na_rep="NA"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands commas": grouped(",", "."),
    "thousands points": grouped(".", ","),
    "thousands spaces": grouped("\u202f", ","),
    "BOM, CRLF and quotes": csv(lineterminator="\r\n", quoting=1).encode("utf-8-sig"),
    "CR": csv(lineterminator="\r"),
    "Latin-1": csv().encode("latin-1"),
    "UTF-16": csv(sep="\t").encode("utf-16"),
    "gzip": gzip.compress(csv().encode()),
    "title": "Customers, March\n\n" + csv(),
    "padded title and facts": "Customers,,,,,,,,,,,,\nExported,2024-03-01,,,,,,,,,,,\n" + csv(),
    "units": csv().replace("\n", "\n,years,,cm,kg,EUR,,,,,EUR,,\n", 1),
    "empty rows": csv().replace("\nr1-9,", "\n\n,,,,,,,,,,,,\nr1-9,") + ",,,,,,,,,,,,\n" * 300,
    "separators at the ends of rows": csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces after separators": csv(sep="|", quoting=2).replace("|", ", "),
    "two files joined": csv(FRAME[:50]) + csv(FRAME[50:]),
    "total and source": csv() + "Total,5,,,,,,,,,9,,\n\nSource: our shop, March 2024\n",
    "JSON Lines": FRAME.to_json(orient="records", lines=True, double_precision=15),
    "JSON Lines without nulls": "\n".join(
        json.dumps({key: cell for key, cell in row.items() if cell is not None}) for row in records(FRAME)
    ),
    "a JSON list": json.dumps(records(FRAME), indent=2),
    "Parquet": FRAME.to_parquet(row_group_size=50),
    "gzipped Parquet": gzip.compress(FRAME.set_axis(RNG.permutation(120)).to_parquet()),
}


def write(path, contents):
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_a_table_reads_the_same_in_any_chunks(tmp_path, way):
    path = write(tmp_path / "rows", SAVED[way])
    assert read(path) == read(path, chunk_bytes=700) == read(FRAME)


@pytest.mark.parametrize("word", ["España", "£5 note", "°C", "µg"])
def test_a_single_word_of_windows_1252_is_read_rightly(tmp_path, caplog, word):
    path = write(tmp_path / "a.csv", ("word,n\n" + f"{word},1\n" * 50).encode("cp1252"))
    assert set(load_table(path).word) == {word}
    assert "encoding= overrides this" in caplog.text


def test_the_first_accent_of_a_large_file_may_come_late(tmp_path):
    path = write(tmp_path / "a.csv", "city,n\n" + f"{'a' * 1000},1\n" * 1100 + "Łódź,2\n")
    assert load_table(path).city.iloc[-1] == "Łódź"


def test_a_folder_of_parquet_parts(tmp_path):
    for part in range(12):
        FRAME[10 * part : 10 * part + 10].to_parquet(tmp_path / f"part-{part}.parquet")
    assert read(tmp_path) == read(FRAME)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip"])))
    assert read("-") == read(records(FRAME))


def test_a_workbook_gives_its_one_table_or_the_sheet_that_is_asked_for(tmp_path):
    workbook(path := tmp_path / "a.xlsx", About=pd.DataFrame({"note": ["by us"]}), March=FRAME)
    assert read(path) == read(FRAME)
    thousands = pd.DataFrame({"x": [1.234, 5.678, 274] * 10, "day": pd.date_range("2024-01-01", periods=30)})
    workbook(path, March=FRAME, April=thousands)
    with pytest.raises(BadInput, match="'March', 'April'; pick one with sheet="):
        read(path)
    assert read(path, sheet="april") == read(path, sheet="April", decimal="comma") == read(thousands)


@pytest.mark.parametrize(
    ("text", "options", "names", "numbers"),
    [
        ('x,t\n4.983,"1,2"\n5.125,neither\n', {}, "x t", [[4.983], [5.125]]),
        ("400,410\n0.5,0.25\n0.1,0.2\n", {}, "400 410", [[0.5, 0.25], [0.1, 0.2]]),
        ("c,2015,2016\nx,5,7\ny,6,8\n", {}, "2015 2016 c", [[5, 7], [6, 8]]),
        (",2.5\n1,3\n2,4\n", {}, "x0 x1", [[-1, 2.5], [1, 3], [2, 4]]),
        ("0,1\n1,0\n1,1\n", {}, "x0 x1", [[0, 1], [1, 0], [1, 1]]),
        ("x\n1,5\n\n2\n3,25\n\n", {}, "x", [[1.5], [-1], [2], [3.25]]),
        ("1,5\n3,25\n", {"decimal": "comma"}, "x0", [[1.5], [3.25]]),
        ("a;b\n1.234;1\n274;2\n", {"decimal": "comma"}, "a b", [[1234, 1], [274, 2]]),
        ("a;b\n1.234;1\n274;2\n", {"decimal": "point"}, "a b", [[1.234, 1], [274, 2]]),
        ("app;x\n1.2;0,5\n1.3;1,250\n", {}, "app x", [[1.2, 0.5], [1.3, 1.25]]),
        (",n,t\n0,unknown,a\n1,2,b\n2,3,a\n3,4,b\n", {}, "Unnamed:_0 n t", [[0], [1], [2], [3]]),
        ("ip,x\n192.168.100.200,1.234\n172.116.100.100,2.345\n", {}, "x ip", [[1.234], [2.345]]),
        ("# a b\n1.5 2.5\n3.5 4.5\n", {}, "a b", [[1.5, 2.5], [3.5, 4.5]]),
        ("a|b\n--|--\n" + "1|2\n" * 6, {}, "a b", [[1, 2]] * 6),
        ("7,3\n1,2\n", {"header": 1}, "7 3", [[1, 2]]),
        ("a,b\nc,d\n1,2\n", {"header": 2}, "c d", [[1, 2]]),
        ("u1,a\nu2,b\nu3,b\nu4,a\nu5,a\n", {}, "x0 x1", [[]] * 5),
        ("a,b\nc,d\n", {"header": 0}, "x0 x1", [[], []]),
        ("Łódź,b\n1,2\n".encode("cp1250"), {"encoding": "cp1250"}, "Łódź b", [[1, 2]]),
    ],
)
def test_files_that_invite_a_wrong_guess(tmp_path, text, options, names, numbers):
    assert read(write(tmp_path / "a.csv", text), **options)[:2] == (
        tuple(name.replace("_", " ") for name in names.split()),
        numbers,
    )


def test_choices_that_look_like_decimal_commas_stay_as_they_are(tmp_path):
    cells = ["1,2", "2", "1,3", "1,2,3"] * 10
    assert load_table(write(tmp_path / "a.csv", csv(pd.DataFrame({"picked": cells, "n": 1})))).picked.tolist() == cells


def test_one_number_at_the_end_of_a_long_file_settles_its_start(tmp_path):
    path = write(tmp_path / "a.csv", "a;b\n" + "1.234;7\n" * 100_000 + "1;0,5\n")
    assert load_table(path, ReadOptions(chunk_bytes=100_000)).a.iloc[0] == "1234"


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"a,b\n", "no rows"),
        ("a.csv", bytes(range(256)), "neither text nor"),
        ("a.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "line 4"),
        ("a.csv", b"a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4"),
        ("a.csv", b"a,b,c\n1,2\n4,5,6\n7,8,9\n4,5,6\n", "line 2"),
        ("a.csv", b"n,b\n#1,2\n#2,3,4\n#3,4\n", "line 3"),
        ("a.csv", b"a,b\n1,2\noops\n3,4\n", "line 3"),
        ("a.csv", b"a;b\n1,234;x\n5,678;y\n", "line 2, column 'a'.*decimals or thousands.*decimal='point'"),
        ("a.csv", b"a\tb\n274\tx\n5.678\ty\n", "line 3, column 'a'.*decimal='point'"),
        ("a.csv", b'a,b\n1,x\n1,x\n2,"oops\n1,y\n1,y\n', "line 4 opens a quote"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "cannot read"),
        ("a.jsonl", b'{"a": 1}\n{"a": 2}\n{"a": \n', "line 3 is not JSON"),
        ("a.jsonl", b'{"a": 1}\n[2]\n', "line 2 holds"),
        ("a.jsonl", b'// by us\n{"a": 1}\n{"a": 2}\n', "line 1 is not JSON"),
        ("a.parquet", b"nonsense", "cannot read"),
        ("a.parquet", SAVED["Parquet"][:-20], "cannot read"),
        ("a.npy", b"\x93NUMPY nonsense", "cannot read"),
        ("a.xlsx", b"PK\x03\x04 nonsense", "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, contents, message):
    with pytest.raises(BadInput, match=message):
        load_table(write(tmp_path / name, contents))


SCHEMA = Schema(columns=(Column("tier", "category"), Column("calls", "number")))


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        (b"gold,three", [["gold", "three"]]),
        (b"0,1\n", [["0", "1"]]),
        (b"Calls;tier\n1,5;gold", [["1.5", "gold"]]),
        (b"calls,1", [["calls", "1"]]),
        (b"a,1\nb,2\nTotal,3\n", [["a", "1"], ["b", "2"], ["Total", "3"]]),
        (b"a,\nb,2\n", [["a", ""], ["b", "2"]]),
    ],
)
def test_every_line_of_a_request_is_a_row(body, rows):
    assert rows_from_text(body, SCHEMA)[1] == rows


@given(st.text('a1 ,;."\n\t#', max_size=40), st.sampled_from([None, SCHEMA]))
def test_any_text_is_read_or_refused(text, schema):
    try:
        _, rows = rows_from_text(text.encode(), schema)
    except BadInput:
        return
    assert len(rows) <= text.count("\n") + 1
    assert len(set(map(len, rows))) <= 1


LINES = 'tier,calls|Calls, tier,more|,tier,calls|x0,x1|0,1|,|a,1.5|a,|calls,NA|1,a|a,2,3|Title||# a|"a,b",2|a,"1,5"'


@given(st.lists(st.sampled_from(LINES.split("|")), min_size=1, max_size=4))
def test_the_fast_csv_parser_agrees_with_the_file_reader(lines):
    request = Csv("\n".join(lines).encode())
    try:
        by_the_rules, extra = request._rows(SCHEMA).batch(SCHEMA)
    except BadInput:
        return
    batch, unknown = request.batch(SCHEMA)
    np.testing.assert_array_equal(batch.numbers, by_the_rules.numbers)
    assert batch.categories.tolist() == by_the_rules.categories.tolist()
    assert unknown == extra or not len(batch)


def test_whatever_is_left_out_of_a_file_is_logged(tmp_path, caplog):
    text = "March\ntier,calls,more\n" + "a,1,2\n,,\n# note\n" * 9 + "tier,calls,more\nb,2,3\nTotal,11,21\n"
    (stretch,) = read_timed_batches(SCHEMA, write(tmp_path / "a.csv", text), 99, chunk_bytes=30)
    assert len(stretch) == 10
    assert sorted(caplog.messages) == [
        "Ignored columns that the reference lacks: 'more'.",
        "Skipped line 30, which repeats the header.",
        "Skipped line 32, which is a total.",
        "Skipped line 4, which has no values, and 8 more like it.",
        "Skipped line 5, which is a comment, and 8 more like it.",
        "Skipped the lines above the header, which is line 2.",
    ]


def test_arrays_read_the_same_from_every_container(tmp_path):
    array = RNG.normal(size=(50, 4))
    np.save(tmp_path / "a.npy", array)
    np.save(tmp_path / "f.npy", np.asfortranarray(array))
    np.savez_compressed(tmp_path / "a.npz", x=array, y=np.zeros(50))
    np.savez(tmp_path / "b.npz", first=array, second=array + 1)
    np.savetxt(tmp_path / "a.csv", array, delimiter=",")
    np.savetxt(tmp_path / "a.txt.gz", array)
    pd.DataFrame(array).to_csv(tmp_path / "b.csv")
    write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, array.tolist())))
    names = "a.npy", "f.npy", "a.npz", "b.npz:first", "a.csv", "a.txt.gz", "b.csv", "a.jsonl"
    for rows in (torch.tensor(array), array.tolist(), *(tmp_path / name for name in names)):
        assert read(rows, chunk_bytes=200) == read(array)
    with pytest.raises(BadInput, match="first, second"):
        load_table(tmp_path / "b.npz")


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    with pytest.raises(BadInput, match="cannot read"):
        load_table(tmp_path / "a.npy")


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
def test_a_folder_of_images_is_their_array(tmp_path, shape):
    images = RNG.integers(0, 256, (12, *shape), np.uint8)
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"frame{number}.PNG")
    write(tmp_path / "._frame1.png", "what macOS leaves")
    np.testing.assert_array_equal(load_table(tmp_path, ReadOptions(chunk_bytes=200)), images)
    Image.new("L", (9, 9)).save(tmp_path / "odd.png")
    with pytest.raises(BadInput, match=r"odd\.png is 9 × 9, not 5 × 7"):
        batch_from(infer_schema(images), tmp_path)


def test_photographs_are_scaled_alike_in_the_reference_and_in_traffic(tmp_path):
    for number in range(40):
        (folder := tmp_path / ("cat" if number < 20 else "dog")).mkdir(exist_ok=True)
        Image.new("RGB", (100 + number, 80), (number, 0, 9)).save(folder / f"{number}.png")
    schema, batch, order = read_reference(tmp_path, time=None, order="auto", ignore=(), keep=())
    assert (schema.image, order.kind, sorted(batch.numbers[:, 0])) == ((32, 32, 3), "shuffle", list(range(40)))
    assert "scaled" in " ".join(schema.notes)
    assert batch_from(schema, [np.full((60, 70, 3), 5).tolist()]).numbers.tolist() == [[5] * 3072]
