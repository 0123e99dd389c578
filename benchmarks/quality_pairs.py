"""Define the pairs of a model and a stream for benchmarks/quality.py. NannyML's environment imports this too."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

WINDOW = 1000
_MOST_TRAINING, _MOST_REFERENCE, _WINDOWS = 20_000, 20_000, 24


class Case(NamedTuple):
    """A model of one table. Its rows are shuffled before they are split, unless they are split `in_time`."""

    table: str
    model: str
    held_out: bool = False
    in_time: bool = False

    @property
    def name(self) -> str:
        return f"{self.table}-{self.model}" + "-in-time" * self.in_time

    @property
    def streams(self) -> tuple[str, ...]:
        return ("later",) if self.in_time else ("tilted", "sorted")

    @property
    def concept_changes(self) -> bool:
        """In every table but the census, the label's relation to the inputs changes with time."""
        return self.in_time and self.table != "census"


# A third of the tables, with all of their models, were kept out of tuning.
CASES = [
    *(Case("census", model) for model in ("shipped", "linear")),
    *(Case("adult", model) for model in ("forest", "linear")),
    *(Case("flights", model) for model in ("boosted", "linear")),
    *(Case("elec2", model) for model in ("boosted", "forest")),
    *(Case("wind", model) for model in ("boosted", "linear")),
    *(Case("bike", model) for model in ("boosted", "linear")),
    *(Case("pollution", model) for model in ("forest", "boosted")),
    *(Case("bank", model, held_out=True) for model in ("boosted", "linear")),
    *(Case("magic", model, held_out=True) for model in ("forest", "linear")),
    *(Case("marriage", model, held_out=True) for model in ("forest", "linear")),
    *(Case("housing", model, held_out=True) for model in ("boosted", "linear")),
    Case("census", "shipped", in_time=True),
    *(Case(table, "boosted", in_time=True) for table in ("flights", "elec2", "bike", "pollution")),
    *(Case(table, "boosted", held_out=True, in_time=True) for table in ("bank", "rain")),
]
REGRESSIONS = "bike", "pollution", "housing"


def read_table(data: Path, table: str) -> pd.DataFrame:
    """Return a table's inputs and its column "label". Columns that leak the label are left out."""

    def read(name: str, label: str, left_out: str = "") -> pd.DataFrame:
        path = data / "tables" / name
        rows = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        return rows.drop(columns=left_out.split()).dropna(subset=label).rename(columns={label: "label"})

    match table:
        case "census":
            rows = read("census_employment_ma.parquet", "employed", "id prediction partition")
            rows = rows.rename(columns={"predicted_probability": "shipped"})
        case "adult":
            rows = pd.concat([read(f"adult_{part}.csv", "income", "fnlwgt") for part in ("train", "test")])
            rows["label"] = rows.label == ">50K"
        case "marriage":
            rows = read("adult_train.csv", "marital_status", "fnlwgt relationship")
            rows["label"] = rows.label.map({"Married-civ-spouse": "married", "Never-married": "single"}).fillna("other")
        case "flights":
            inputs = "carrier origin dest distance hour temp dewp humid wind_speed precip pressure visib"
            rows = read("nyc_flights_2013.parquet", "arr_delay")[[*inputs.split(), "label"]].iloc[::4]
            rows = rows.assign(label=rows.label > 15)
        case "bank":
            rows = read("bank_marketing.parquet", "y", "year_month duration")
            rows["label"] = rows.label == "yes"
        case "elec2":
            rows = read("elec2.csv", "class")
        case "magic":
            rows = read("magic_gamma.csv", "class")
            rows["label"] = rows.label == "h"
        case "rain":
            rows = read("noaa_weather.csv", "rain")
        case "wind":
            rows = read("beijing_pm25.csv", "cbwd", "No year day Iws")
        case "pollution":
            rows = read("beijing_pm25.csv", "pm2.5", "No year day")
        case "bike":
            rows = read("bike_hour.csv", "cnt", "instant dteday yr casual registered")
        case "housing":
            rows = read("california_housing.csv", "median_house_value")
    words = [name for name in rows if rows[name].dtype.kind not in "biuf"]
    rows = rows.astype(dict.fromkeys(words, object)).rename(columns=lambda name: name.replace(".", "_"))
    rows[words] = rows[words].fillna("unknown").astype(str)
    return rows.astype({"label": int} if rows.label.dtype == bool else {}).reset_index(drop=True)


def split(rows: pd.DataFrame, case: Case) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the rows that train the model, those of the reference, and the rest."""
    rows = rows if case.in_time else rows.sample(frac=1, random_state=0)
    if case.table == "census" and case.in_time:
        first = rows.pop("year") == 2015
        return rows[:0], rows[first].iloc[:: -(-first.sum() // _MOST_REFERENCE)], rows[~first]
    rows = rows.drop(columns="year", errors="ignore")
    training = min(_MOST_TRAINING, len(rows) // 4)
    end = training + min(_MOST_REFERENCE, len(rows) * 3 // 10)
    return rows[:training], rows[training:end], rows[end:]


def make_stream(rest: pd.DataFrame, inputs: list[str], kind: str) -> pd.DataFrame:
    """Return successive windows.

    "later" has runs of rows as they were recorded. Each window of "tilted" is drawn with weights that depend on two
    random inputs. Each window of "sorted" lies in one fifth of the rows when they are sorted by a random input.
    """
    rng = np.random.default_rng(0)
    if kind == "later":
        starts = np.linspace(0, len(rest) - WINDOW, min(2 * _WINDOWS, len(rest) // WINDOW)).astype(int)
        return pd.concat([rest[start : start + WINDOW] for start in starts])

    def places() -> np.ndarray:
        cells = rest[inputs[rng.integers(len(inputs))]]
        codes, values = pd.factorize(cells, sort=True)
        codes = codes if cells.dtype.kind in "biuf" else rng.permutation(len(values))[codes]
        return (pd.Series(codes + rng.random(len(codes))).rank().to_numpy() - 0.5) / len(codes)

    windows = []
    for _ in range(_WINDOWS):
        if kind == "tilted":
            weights = np.exp(rng.uniform(-6, 6) * places() + rng.uniform(-6, 6) * places())
        else:
            weights = (places() // 0.2 == rng.integers(5)).astype(float)
        windows.append(rest.iloc[rng.choice(len(rest), WINDOW, replace=False, p=weights / weights.sum())])
    return pd.concat(windows)
