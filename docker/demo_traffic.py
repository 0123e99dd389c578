"""The demo profile: give the service a monitor, then send it real rows for ever, with a fault now and then."""

import itertools
import os
import subprocess
import sys
import tempfile
import time

import latentwatch
from latentwatch.cli.demo import load_diamonds
from latentwatch.cli.remote import call

NAME = "diamonds"
WINDOW = 256
REFERENCE_ROWS = 12_000
SECONDS_PER_WINDOW = 2
HEALTHY_WINDOWS, FAULTY_WINDOWS = 90, 60
FAULTS = {
    "prices come in cents": {"price": lambda rows: rows["price"] * 100},
    "a category is renamed": {"cut": lambda rows: rows["cut"].replace("Ideal", "ideal")},
    "depth has come loose from its row": {"depth": lambda rows: rows["depth"].to_numpy()[::-1]},
}


def main():
    url, token = os.environ["LATENTWATCH_URL"], os.environ["LATENTWATCH_TOKEN"]
    diamonds = load_diamonds()
    if all(monitor["name"] != NAME for monitor in call(url, token, "GET", "/v1/monitors")["monitors"]):
        with tempfile.TemporaryDirectory() as folder:
            latentwatch.fit(diamonds[:REFERENCE_ROWS], window=WINDOW).save(folder)
            subprocess.run([sys.executable, "-m", "latentwatch", "monitors", "publish", NAME, folder], check=True)
    for story, fault in itertools.cycle(FAULTS.items()):
        for news, changes, windows in ("traffic is healthy", {}, HEALTHY_WINDOWS), (story, fault, FAULTY_WINDOWS):
            print(f"For {windows * SECONDS_PER_WINDOW} s, {news}.")
            for _ in range(windows):
                rows = diamonds[REFERENCE_ROWS:].sample(WINDOW).assign(**changes)
                call(url, token, "POST", f"/v1/monitors/{NAME}/rows", json={"rows": rows.to_dict("records")})
                time.sleep(SECONDS_PER_WINDOW)


if __name__ == "__main__":
    main()
