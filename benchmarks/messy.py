"""Publishers' own exports, read by latentwatch with no options and by pandas with each file's quirks spelled out.

Compares the rows, and each column's type, missing count and mean or value counts. Exits with 1 if any differs.
"""

import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common import parser, print_header, print_row
from latentwatch.core.errors import BadInput
from latentwatch.data.readers.options import ReadOptions
from latentwatch.detection.fitting.dataset import read_reference
from latentwatch.fit_options import DEFAULTS


@dataclass
class Truth:
    quirks: dict[str, Any] = field(default_factory=dict)  # for pandas.read_csv
    left_out: tuple[str, ...] = ()  # dates, ids and empty columns
    answers: dict[str, str] = field(default_factory=dict)  # to the question that latentwatch should ask


TRUTHS = {
    "air_quality_uci": Truth(
        {"sep": ";", "decimal": ",", "usecols": range(15), "nrows": 9357, "na_values": ["-200", "-200,0"]},
        ("Date", "Time"),
    ),
    "cta_ridership": Truth(left_out=("service_date",)),
    "daily_demand_orders": Truth({"sep": ";"}, answers={"decimal": "point"}),
    "gistemp_global": Truth({"skiprows": 1, "na_values": "***"}, ("Year",)),
    # x2 is a hospital's number for the horse, which nothing in a file without a header reveals.
    "horse_colic": Truth(
        {"names": [f"x{j}" for j in range(28)], "na_values": "?", "dtype": dict.fromkeys(["x24", "x25", "x26"], str)}
    ),
    "imf_gdp_per_capita": Truth({"sep": "\t", "encoding": "latin-1", "thousands": ",", "nrows": 189}, ("Country",)),
    "oecd_bli_2015": Truth(left_out=("Reference Period Code", "Reference Period")),
    "penguins_raw": Truth(left_out=("Sample Number", "Individual ID", "Date Egg")),
}


def compare(path: Path, truth: Truth) -> tuple[list[object], list[str]]:
    """What was read, and how it differs from the truth."""
    asked = ""
    try:
        schema, batch, _ = read_reference(path, DEFAULTS, ReadOptions(warns=False))
    except BadInput as error:
        asked = str(error)
        schema, batch, _ = read_reference(path, DEFAULTS, ReadOptions(**truth.answers, warns=False))
    faults = [f"did not ask for --{option}" for option in truth.answers if f"--{option}" not in asked]
    expected = pd.read_csv(path, **truth.quirks).drop(columns=list(truth.left_out))
    numbers = dict(zip(schema.numeric, batch.numbers.T, strict=True))
    categories = dict(zip(schema.categorical, batch.categories.T, strict=True))
    faults += [f"{name} is monitored" for name in schema.monitored if name not in expected]
    faults += [f"{len(expected):,} rows expected"] * (len(batch) != len(expected))
    for name, cells in expected.items():
        if cells.dtype.kind in "if":
            ours = pd.Series(numbers.get(name, []), dtype=float)
            same = ours.isna().sum() == cells.isna().sum() and np.isclose(ours.mean(), cells.mean(), 1e-12, 0)
        else:
            same = Counter(categories.get(name, [])) == Counter(cells.str.strip().to_numpy(object, na_value=None))
        faults += [f"{name} differs"] * (not same)
    missing = int(np.isnan(batch.numbers).sum() + pd.isna(batch.categories).sum())
    counts = len(batch), len(numbers), len(categories), len(schema.columns) - schema.width, missing
    return [*(f"{count:,}" for count in counts), ", ".join(f"`--{name}`" for name in truth.answers if asked)], faults


def main() -> None:
    folder = parser(__doc__).parse_args().data / "messy"
    print_header("File", "Rows", "Numbers", "Categories", "Left out", "Missing cells", "Asked for", "Result")
    wrong = False
    for name, truth in TRUTHS.items():
        read, faults = compare(folder / f"{name}.csv", truth)
        print_row(name, *read, "; ".join(faults) or "equal")
        wrong |= bool(faults)
    sys.exit(int(wrong))


if __name__ == "__main__":
    main()
