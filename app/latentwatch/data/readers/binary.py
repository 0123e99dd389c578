"""Read Parquet, .npy and .npz files."""

import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.byte_source import ByteSource
from latentwatch.data.readers.options import ChunkReader, ReadOptions


def read_parquet(paths: list[Path], options: ReadOptions, folder: Path | None = None) -> ChunkReader:
    """Read the files of one table. Below `folder`, a subfolder such as `region=EU` adds a column to its files."""

    def chunks(path: Path) -> Iterator[pd.DataFrame]:
        # Without a buffer a whole row group is read at once, and a file may be a single row group.
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            if not file.metadata.num_rows:
                return
            group = max(map(file.metadata.row_group, range(file.num_row_groups)), key=lambda group: group.num_rows)
            values = sum(group.column(position).num_values for position in range(group.num_columns))
            row_bytes = max(8 * values, group.total_byte_size) / group.num_rows
            saved = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
            coded = {column["name"] for column in saved if column["pandas_type"] == "categorical"}
            for batch in file.iter_batches(max(1, int(options.chunk_bytes / row_bytes)), use_threads=False):
                table = pa.table(batch)
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
                for name, value in _partition_of(path, folder).items():
                    if name not in table.column_names:
                        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True, use_threads=False)
                yield frame.astype(dict.fromkeys(coded.intersection(frame), "category")) if coded else frame

    return ChunkReader(lambda: chain.from_iterable(map(chunks, paths)))


def _partition_of(path: Path, folder: Path | None) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in path.relative_to(folder or path).parts[:-1] if "=" in part)
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def read_array(path: Path, options: ReadOptions) -> ChunkReader:
    """Read a .npy file through a memory map."""

    def mapped() -> np.ndarray:
        return np.load(path, mmap_mode="r", allow_pickle=False)

    def chunks() -> Iterator[np.ndarray]:
        whole = mapped()
        if whole.ndim and whole.size:
            step = max(1, options.chunk_bytes * len(whole) // whole.nbytes)
            for start in range(0, len(whole), step):
                # Each chunk has a new map, so that the pages of earlier chunks are released.
                yield np.array(mapped()[start : start + step], order="C")

    return ChunkReader(chunks)


def read_archive(stored: ByteSource, archive: zipfile.ZipFile, options: ReadOptions) -> ChunkReader:
    """Read one array of a .npz file: the one that the user named, the one called x, or the only one."""
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise BadInput("it is a zip archive, but neither xlsx nor .npz; unpack it first")
    candidates = [options.sheet] if options.sheet else [name for name in names if name.lower() == "x"] or names
    if len(candidates) != 1 or candidates[0] not in names:
        raise BadInput(f"it holds the arrays {', '.join(names)}; pick one as FILE.npz:NAME")
    with archive.open(f"{candidates[0]}.npy") as member:
        return read_array(stored.copy(member), options)
