"""Record XGBoost's rounds for test_gblinear.py: `python tests/record_xgboost.py`.

It needs XGBoost 3.4. Version 3.5 changed two Hessians, and the linear booster is deprecated.
"""

import numpy as np
import xgboost
from scipy import sparse
from test_gblinear import RECORDED, ROUNDS, rounds_problem

assert xgboost.__version__.startswith("3.4.")
results = {}
for name, case in ROUNDS.items():
    x, y, weights, margins, options = rounds_problem(*case)
    n_outputs = margins.shape[1]
    params = {"booster": "gblinear", "updater": "coord_descent", "nthread": 1, **options}
    if options["objective"] == "multi:softprob":
        params["num_class"] = n_outputs
    data = xgboost.DMatrix(sparse.csr_matrix(x), y, weight=weights, base_margin=margins)
    booster = xgboost.train(params, data, 12)
    numbers = [word for word in booster.get_dump()[0].split() if not word.endswith(":")]
    results[f"{name} weights"] = np.array(numbers, np.float32).reshape(-1, n_outputs)
    results[f"{name} predictions"] = booster.predict(data)[::10]
np.savez_compressed(RECORDED, **results)
