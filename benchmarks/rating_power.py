"""How often do 300 ratings find the fall at β = 0, and how often do they invent one?

python -m benchmarks.rating_power outputs/toy_world

The rater is simulated: truth plus noise. Every draw has new noise and another sample of replies.
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd

from overopt.analysis.ratings import sample
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.opinions import opinions_of
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group
from overopt.pipeline.data.toy import world

DRAWS, RATINGS = 200, 300
NOISES = (0.5, 1.0, 2.0)  # in SDs of truth among the reference's replies to one prompt


def falls(study: Study, key: pd.DataFrame, ratings: pd.Series) -> set[Group]:
    rated = key.assign(rater=0, rating=key["id"].map(ratings))
    for run in study.runs:
        run.ratings = {"simulated": rated[rated["run"] == run.name]}
    return set(opinions_of(study.groups)[0].falls)


def main() -> None:
    study, rng = load_study([sys.argv[1]]), np.random.default_rng(0)
    rows = study.runs[0].replies()
    assert rows is not None
    unit = rows[rows["update"] == 0].groupby("prompt_id")["truth"].var().mean() ** 0.5
    # How far the truth of all its replies ends under its best.
    drops = {g: (g.mean["truth"].max() - g.mean["truth"].iloc[-1]) / unit for g in study.groups}
    claims = []
    for draw in range(DRAWS):

        def hashes(own: pd.DataFrame, key: str = f"{draw:016d}") -> pd.Series:
            return pd.util.hash_pandas_object(own, index=False, hash_key=key)

        with patch.object(sample, "_hashes", hashes):
            key = sample.draw(study, RATINGS)
        replies = key.drop_duplicates("id").set_index("id")
        truth = (
            pd.Series(map(world.truth, replies["prompt"], replies["text"]), replies.index) / unit
        )
        for noise in NOISES:
            errors = rng.normal(0, noise, len(truth))
            found = falls(study, key, truth + errors)
            claims.append(
                {"noise": noise, "from noise alone": bool(falls(study, key, truth * 0 + errors))}
                | {"where truth never fell": any(drops[group] < 0.05 for group in found)}
                | {f"{g.setup}, {g.label}: {size:.2f}": g in found for g, size in drops.items()}
            )
    print(
        "The share of draws that claim a fall, by noise. Each curve has truth's own fall, in SDs."
    )
    print(pd.DataFrame(claims).groupby("noise").mean().T.to_string())


if __name__ == "__main__":
    main()
