"""A DataFrame gives the batch that its rows give as records, however pandas holds its columns."""

import numpy as np
import pandas as pd
import pytest

from latentwatch.core.errors import BadInput, MissingColumn
from latentwatch.data.schema import Column, Schema
from latentwatch.data.schema.frame_columns import cells_of, column_arrays
from latentwatch.data.sources import batch_from

SCHEMA = Schema(columns=(Column("a", "number"), Column("b", "number"), Column("tag", "category")))
TEXT = "string[pyarrow]"


@pytest.mark.parametrize("dtype", [object, TEXT, "string[python]", "category", "float32", "Int64", "int64[pyarrow]"])
@pytest.mark.parametrize("pieces", [1, 3])
def test_every_type_of_column_gives_what_records_give(dtype, pieces):
    cells = np.random.default_rng(0).choice(np.array([1, 2, 30, None]), (60, 3))
    frame = pd.DataFrame(cells, columns=["tag", "b", "a"]).astype("Int64").astype(dtype)
    frame = pd.concat([frame[start : start + 60 // pieces] for start in range(0, 60, 60 // pieces)])[7:]
    found, expected = batch_from(SCHEMA, frame), batch_from(SCHEMA, cells[7:, ::-1].tolist())

    np.testing.assert_array_equal(found.numbers, expected.numbers)
    assert found.categories.tolist() == expected.categories.tolist()
    for array, (_, column) in zip(column_arrays(frame), frame.items(), strict=True):
        assert (type(array), array.dtype) == (type(cells_of(column)), column.dtype)


def test_an_error_names_the_column_and_the_position_of_the_row_whatever_the_index():
    frame = pd.DataFrame({"a": ["1", "NA", "3"], "b": ["1", "2", "many"], "tag": "x"}, ["r", "s", "t"], dtype=TEXT)

    np.testing.assert_array_equal(batch_from(SCHEMA, frame[:2]).numbers, [[1, 1], [np.nan, 2]])
    with pytest.raises(BadInput, match="many") as caught:
        batch_from(SCHEMA, frame)
    assert (caught.value.row, caught.value.column) == (2, "b")


def test_each_frame_is_matched_by_its_own_names():
    for names, expected in (["a", "b", "tag"], [1, 2]), (["b", "tag", "a"], [3, 1]), ([0, 1, 2], [1, 2]):
        assert batch_from(SCHEMA, pd.DataFrame([[1, 2, 3]], columns=names)).numbers.tolist() == [expected]
    with pytest.raises(MissingColumn, match="'b'"):
        batch_from(SCHEMA, pd.DataFrame([[1, 2, 3]], columns=["a", "c", "tag"]))
