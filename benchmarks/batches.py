"""Count the false alarms of `check --batch` on real tables, and the ordinary faults that it names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import latentwatch
from common import parser
from datasets import table
from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.results import Verdict
from latentwatch.data.batch_sample import sample_batch
from latentwatch.data.schema import Batch
from latentwatch.data.sources import batch_from
from latentwatch.detection import Reference
from latentwatch.detection.batch import judge_batch

FILES = {20: 60, 200: 40, 2000: 8}  # The number of healthy files of each size. One more file has all the other rows.
FLIGHT_COLUMNS = "dep_delay arr_delay air_time distance hour carrier origin dest temp humid wind_speed".split()  # noqa: SIM905


@dataclass(frozen=True)
class Source:
    """A table, the numeric column that faults are put in, a slice of 5-15% of its rows, and a rare value."""

    rows: pd.DataFrame
    column: str
    slice: tuple[str, str]
    rare: tuple[str, str]


def flights(data: Path) -> pd.DataFrame:
    return pd.read_parquet(data / "tables" / "nyc_flights_2013.parquet")


def source(data: Path, name: str) -> Source:
    match name:
        case "adult":
            rows = pd.concat([table(data, "adult_train"), table(data, "adult_test")], ignore_index=True)
            return Source(rows, "hours_per_week", ("race", "Black"), ("race", "Other"))
        case "california":
            rows = table(data, "california_housing").astype({"ocean_proximity": str})
            rows["old"] = np.where(rows.housing_median_age == 51, "51 years", "other")
            return Source(rows, "median_income", ("ocean_proximity", "NEAR BAY"), ("old", "51 years"))
        case "flights":
            return Source(flights(data)[FLIGHT_COLUMNS], "distance", ("carrier", "US"), ("carrier", "VX"))
    rows = pd.read_parquet(data / "tables" / "census_employment_ma.parquet")
    rows = rows[[name for name in rows if name.isupper()]]
    return Source(rows, "AGEP", ("MAR", "3"), ("CIT", "3"))


def faults(one: Source, rng: np.random.Generator) -> Iterator[tuple[str, str, Callable[[pd.DataFrame], pd.DataFrame]]]:
    """Yield each fault's name, the column that its incident must name first, and a function that puts it in."""
    name, median = one.column, one.rows[one.column].median()

    def where(mask: Callable, value: Callable) -> Callable:
        return lambda f: f.assign(**{name: np.where(mask(f), value(f), f[name])})

    yield "5% null", name, where(lambda f: rng.random(len(f)) < 0.05, lambda f: np.nan)
    yield "× 1.6", name, where(lambda f: True, lambda f: 1.6 * f[name])
    yield "× 1.6 in a slice", name, where(lambda f: f[one.slice[0]] == one.slice[1], lambda f: 1.6 * f[name])
    yield "20% filled", name, where(lambda f: rng.random(len(f)) < 0.2, lambda f: median)
    yield "stuck", name, where(lambda f: True, lambda f: f[name].iloc[0])
    yield "rare value gone", one.rare[0], lambda f: f[f[one.rare[0]] != one.rare[1]]


def judge(reference: Reference, rows: Batch | pd.DataFrame, budget: int | None = None) -> Verdict:
    sample = sample_batch([batch_from(reference.manifest.schema, rows)])
    return judge_batch(reference, sample.rows, sample.total, FalseAlarmBudget.parse(budget))


def count_alarms(reference: Reference, files: list, verbose: bool) -> str:
    """Say how many healthy files open an incident at the default budget, and at a budget of one in 100."""
    loose = [(rows, verdict) for rows in files if (verdict := judge(reference, rows, 100)).causes]
    strict = [verdict for rows, _ in loose if (verdict := judge(reference, rows)).causes]
    for _, verdict in loose if verbose else ():
        print("   ", verdict.rows, f"{verdict.score:.1f}", [one.severity for one in verdict.causes], verdict.summary)
    critical = sum(verdict.causes[0].severity == "critical" for verdict in strict)
    return f"{len(files)} healthy files: {len(strict)} alarms ({critical} critical), and {len(loose)} at 1 in 100"


def report_faults(reference: Reference, one: Source, files: list[pd.DataFrame], verbose: bool) -> None:
    """Print, for each fault and file, "yes" if it makes just one incident, which is critical and names the column."""
    for fault, column, put_in in faults(one, np.random.default_rng(1)):
        results = []
        for rows in files:
            causes = (verdict := judge(reference, put_in(rows))).causes
            is_named = bool(causes) and causes[0].findings[0].subject.column == column
            result = "no" if not causes else "misnamed" if not is_named else causes[0].severity
            results.append(f"{len(rows):,}: {result.replace('critical', 'yes')}{' +' * (len(causes) - 1)}")
        print(f"  {fault:18}", " | ".join(results), verdict.summary[:170] if verbose else "", flush=True)


def in_time_order(data: Path, flow: str, verbose: bool) -> None:
    """Fit on the odd weeks of a year of flights, and judge every second day of the even weeks."""
    one, rows = source(data, "flights"), flights(data)
    rows = rows[[*FLIGHT_COLUMNS, "time_hour"]].sort_values("time_hour", kind="stable")
    day = (pd.to_datetime(rows.time_hour) - pd.to_datetime(rows.time_hour).min()).dt.days
    reference = latentwatch.fit(rows[day // 7 % 2 == 0].iloc[::3], time="time_hour", flow=flow)
    days = [some for _, some in rows[day // 7 % 2 == 1].groupby(day)]
    print("flights by day, fitted in time order:", count_alarms(reference, [*days[::2], pd.concat(days)], verbose))
    report_faults(reference, one, [days[10], days[100], pd.concat(days[50:57])], verbose)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tables", nargs="*", default=["adult", "california", "census", "flights", "days"])
    options.add_argument("--flow", default="auto")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--verbose", action="store_true")
    arguments = options.parse_args()
    for name in arguments.tables:
        if name == "days":
            in_time_order(arguments.data, arguments.flow, arguments.verbose)
            continue
        one, rng = source(arguments.data, name), np.random.default_rng(arguments.seed)
        for size in 500, 10_000:
            rows = one.rows.iloc[rng.permutation(len(one.rows))].reset_index(drop=True)
            reference, rest = latentwatch.fit(rows[:size], order="shuffle", flow=arguments.flow), rows[size:]
            pool = batch_from(reference.manifest.schema, rest)
            files = [pool[rng.choice(len(pool), n, replace=False)] for n, count in FILES.items() for _ in range(count)]
            print(f"{name}, reference of {size:,}:", count_alarms(reference, [*files, pool], arguments.verbose))
            report_faults(reference, one, [rest[:200], rest[:2000], rest[:20_000]], arguments.verbose)


if __name__ == "__main__":
    main()
