"""The public data sets, as the benchmarks use them. docs/benchmarks.md says where each comes from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Population:
    """Rows to monitor, a hidden group whose share can change, and rows from a source that the reference lacks."""

    rows: pd.DataFrame
    in_group: np.ndarray
    strangers: pd.DataFrame


def table(data: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(data / "tables" / f"{name}.csv")


def embeddings(data: Path, key: str) -> np.ndarray:
    return np.load(data / "text" / "banking77_minilm.npz")[key]


def images(data: Path, name: str) -> np.ndarray:
    return np.load(data / "images" / f"{name}.npz")["x"]


def _divide(frame: pd.DataFrame, strange: pd.Series, in_group: pd.Series, hidden: list[str]) -> Population:
    rows = frame.drop(columns=hidden)
    return Population(rows[~strange], in_group[~strange].to_numpy(), rows[strange])


def population(data: Path, name: str) -> Population:
    match name:
        case "adult":
            f = pd.concat([table(data, "adult_train"), table(data, "adult_test")], ignore_index=True)
            return _divide(f, f.native_country == "Mexico", f.income == ">50K", ["income", "native_country"])
        case "magic_gamma":
            f = table(data, name)
            return _divide(f, f["class"] == "h", f.fSize > f.fSize.median(), ["class"])
        case "winequality":
            f = pd.concat(
                [table(data, f"winequality_{c}").assign(colour=c) for c in ("white", "red")],
                ignore_index=True,
            )
            return _divide(f, f.colour == "red", f.quality >= 7, ["quality", "colour"])
        case "bike_hour":
            f = table(data, name)
            hidden = ["instant", "dteday", "yr", "weathersit"]
            return _divide(f, f.weathersit >= 3, f.yr == 1, hidden)
        case "banking77":
            rows, strangers = (pd.DataFrame(embeddings(data, key).astype(float)) for key in ("x", "out_of_scope"))
            return Population(rows.add_prefix("x"), embeddings(data, "y") < 20, strangers.add_prefix("x"))
        case "california_housing":
            f = table(data, name)
            return _divide(f, f.ocean_proximity == "NEAR BAY", f.ocean_proximity == "INLAND", ["ocean_proximity"])
        case "gas_sensor_drift":
            f = table(data, name)
            return _divide(f, f.batch == 9, f.gas <= 2, ["batch", "gas", "concentration"])
    raise KeyError(name)


@dataclass(frozen=True)
class Series:
    """A table in time order, and the day or month that each row belongs to."""

    rows: pd.DataFrame
    period: np.ndarray
    measurements: list[str]  # the columns that a fault may shift

    def shuffled(self, periods: np.ndarray) -> pd.DataFrame:
        members = pd.Series(self.period).groupby(self.period).indices
        return self.rows.iloc[np.concatenate([members[period] for period in periods])]


def series(data: Path, name: str) -> Series:
    f = table(data, name)
    match name:
        case "bike_hour":
            measured = ["temp", "atemp", "hum", "windspeed", "casual", "registered", "cnt"]
            return Series(f.drop(columns=["instant", "dteday"]), pd.factorize(f.dteday)[0], measured)
        case "beijing_pm25":
            return Series(f.drop(columns="No"), f.index // 24, ["pm2.5", "DEWP", "TEMP", "PRES", "Iws"])
        case "elec2":
            return Series(f.drop(columns="class"), f.index // 48, list(f.columns[1:6]))
        case "noaa_weather":
            return Series(f.drop(columns="rain"), f.index // 30, list(f.columns[:8]))
    raise KeyError(name)


def autoregressive(rows: int, width: int, correlation: float, rng: np.random.Generator) -> np.ndarray:
    from scipy.signal import lfilter

    noise = rng.normal(scale=np.sqrt(1 - correlation**2), size=(rows + 500, width))
    return lfilter([1], [1, -correlation], noise, axis=0)[500:]
