"""Run in NannyML's environment: fit on the first line of input, and answer each later one with its alerts."""

import json
import sys
import warnings

import nannyml
import pandas as pd

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    tables = (pd.DataFrame(json.loads(line)) for line in sys.stdin)
    reference = next(tables)
    calculator = nannyml.UnivariateDriftCalculator(list(reference), chunk_size=int(sys.argv[1])).fit(reference)
    fitted = calculator.result
    for rows in tables:
        calculator.result = fitted.filter(period="reference")  # Otherwise it keeps the results of every earlier call.
        results = calculator.calculate(rows).filter(period="analysis").to_df()
        alerts = results[[key for key in results if key[-1] == "alert"]]
        flagged = [[key[0] for key, alert in row.items() if alert is True] for row in alerts.to_dict("records")]
        print(json.dumps(flagged), file=replies, flush=True)
