"""Define the recorded streams of the replay benchmark, and the faults that are put into them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

TUNING_STREAMS = ["bike_hour", "beijing_pm25", "nyc_flights_2013", "elec2", "noaa_weather", "cta_ridership", "census"]
HELD_OUT_STREAMS = ["air_quality", "bank_marketing"]
TUNING_FAULTS = ["× 1.609", "+ 0.5 s.d.", "stuck", "30% median", "10% null", "× 1.609 in a slice", "hour + 6"]
HELD_OUT_FAULTS = ["bad join", "noise of 0.5 s.d."]


@dataclass(frozen=True)
class Stream:
    name: str
    reference: pd.DataFrame
    live: pd.DataFrame
    window: int
    targets: list[str]  # the columns that a fault may touch
    drifting: str  # the column that is given a harmless drift
    hour: str | None = None
    slices: str | None = None

    @property
    def time(self) -> str | None:
        return "time" if "time" in self.reference else None


def load_stream(data: Path, name: str) -> Stream:
    """Read one stream, and split it into its reference and its live part."""

    def split(rows, is_live, window, targets, others, drifting, **roles) -> Stream:
        rows = rows[[*others.split(), *targets.split()]].astype(dict.fromkeys([*targets.split(), drifting], float))
        reference, live = (rows[np.asarray(side)].reset_index(drop=True) for side in (~is_live, is_live))
        return Stream(name, reference, live[: len(live) // window * window], window, targets.split(), drifting, **roles)

    tables = data / "tables"
    match name:
        case "bike_hour":
            f = pd.read_csv(tables / "bike_hour.csv")
            f["time"] = pd.to_datetime(f.dteday) + pd.to_timedelta(f.hr, "h")
            others = "time hr weekday workingday weathersit casual"
            return split(f, f.yr == 1, 48, "temp atemp hum windspeed registered", others, "casual", hour="hr")
        case "beijing_pm25":
            f = pd.read_csv(tables / "beijing_pm25.csv")
            f["time"] = pd.to_datetime(f[["year", "month", "day", "hour"]])
            return split(f, f.year >= 2013, 48, "pm2.5 DEWP TEMP Iws", "time hour PRES cbwd", "PRES", hour="hour")
        case "nyc_flights_2013":
            f = pd.read_parquet(tables / "nyc_flights_2013.parquet").sample(frac=0.25, random_state=0).sort_index()
            f["time"] = f.scheduled
            targets, others = "distance air_time dep_delay", "time hour carrier origin dest arr_delay"
            return split(f, f.month >= 7, 256, targets, others, "arr_delay", hour="hour", slices="carrier")
        case "elec2":
            f = pd.read_csv(tables / "elec2.csv")[17_424:]  # the Victoria columns are constant until then
            f["hour"] = (f.period * 47).round() / 2
            targets = "nswprice nswdemand vicprice vicdemand"
            return split(f, f.index >= 34_944, 48, targets, "hour transfer", "transfer", hour="hour")
        case "noaa_weather":
            f = pd.read_csv(tables / "noaa_weather.csv")[:14_600]
            targets = "temperature dew_point visibility mean_wind_speed max_temperature"
            others = "sea_level_pressure max_sustained_wind_speed min_temperature"
            return split(f, f.index >= 9125, 30, targets, others, "sea_level_pressure")
        case "cta_ridership":
            f = pd.read_csv(data / "messy" / "cta_ridership.csv").drop_duplicates()
            f = f.assign(time=pd.to_datetime(f.service_date)).sort_values("time")
            others = "time day_type total_rides"
            return split(f, f.time.dt.year >= 2011, 28, "bus rail_boardings", others, "total_rides")
        case "census":
            f = pd.read_parquet(tables / "census_employment_ma.parquet")
            first = int((f.year == 2015).sum())
            f = f[first - 25_000 : first + 50_000].copy()
            for column in "MAR", "CIT", "SEX", "DIS":
                f[column] = "code " + f[column].astype(str)
            targets, others = "AGEP predicted_probability", "MAR CIT SEX DIS SCHL"
            return split(f, f.year > 2015, 256, targets, others, "SCHL", slices="CIT")
        case "air_quality":
            f = pd.read_csv(data / "messy" / "air_quality_uci.csv", sep=";", decimal=",").dropna(subset="Date")
            f = f.replace(-200, np.nan).rename(columns=lambda column: column.replace("(", "_").rstrip(")"))
            f["time"] = pd.to_datetime(f.Date + f.Time, format="%d/%m/%Y%H.%M.%S")
            f["hour"] = f.time.dt.hour
            targets, others = "CO_GT PT08.S1_CO C6H6_GT NO2_GT T RH", "time hour PT08.S2_NMHC PT08.S5_O3 AH"
            return split(f, f.time >= "2004-10-01", 48, targets, others, "PT08.S5_O3", hour="hour")
        case "bank_marketing":
            f = pd.read_parquet(tables / "bank_marketing.parquet")
            others = "job marital education housing loan campaign"
            return split(f, f.index >= 18_000, 256, "age duration", others, "campaign", slices="job")
    raise KeyError(name)


def faults_of(stream: Stream) -> list[str]:
    """List the faults that apply to a stream."""
    needs = {"× 1.609 in a slice": stream.slices, "hour + 6": stream.hour}
    return [fault for fault in TUNING_FAULTS + HELD_OUT_FAULTS if needs.get(fault, True)]


def faulty_slice(stream: Stream) -> dict[str, str]:
    """Return the slice whose share of the reference is nearest to 5%."""
    shares = stream.reference[stream.slices].value_counts(normalize=True)
    return {str(stream.slices): (shares - 0.05).abs().idxmin()}


def with_fault(stream: Stream, rows: pd.DataFrame, fault: str, column: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return a copy of the rows with a fault in one column."""
    cells, usual = rows[column], stream.reference[column]
    match fault:
        case "× 1.609":
            cells = cells * 1.609
        case "+ 0.5 s.d.":
            cells = cells + 0.5 * usual.std()
        case "stuck":
            cells = cells.dropna().iloc[0] if cells.notna().any() else usual.median()
        case "30% median":
            cells = cells.mask(rng.random(len(rows)) < 0.3, usual.median())
        case "10% null":
            cells = cells.mask(rng.random(len(rows)) < 0.1)
        case "× 1.609 in a slice":
            cells = cells.mask(rows[stream.slices] == faulty_slice(stream)[stream.slices], cells * 1.609)
        case "hour + 6":
            cells = (cells + 6) % 24
        case "bad join":
            cells = rng.choice(usual, len(rows))
        case "noise of 0.5 s.d.":
            cells = cells + rng.normal(0, 0.5 * usual.std(), len(rows))
    return rows.assign(**{column: cells})


def with_drift(stream: Stream, windows: int) -> pd.DataFrame:
    """Return the live rows with one column creeping up by 2 s.d. over so many windows, and staying there."""
    ramp = np.minimum(1, np.arange(len(stream.live)) / (windows * stream.window))
    drifted = stream.live[stream.drifting] + 2 * stream.reference[stream.drifting].std() * ramp
    return stream.live.assign(**{stream.drifting: drifted})
