"""Measures of quality, by scikit-learn, so that markerboost is not its own judge."""

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from .inputs import LABELS


def macro_f1(test, predicted):
    """A cell without a label counts as wrong."""
    truth = test.obs[LABELS].astype(str)
    predicted = pd.Series(predicted, dtype=object).fillna("unassigned")
    return f1_score(truth, predicted, labels=truth.unique(), average="macro")


def genes_f1(train, test, genes):
    """The macro-F1 of a balanced logistic regression on these genes."""
    judge = LogisticRegression(class_weight="balanced", max_iter=300)
    judge.fit(train[:, genes].X.toarray(), train.obs[LABELS].astype(str))
    return macro_f1(test, judge.predict(test[:, genes].X.toarray()))
