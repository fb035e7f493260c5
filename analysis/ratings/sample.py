"""Chooses the replies to be rated. A larger sample of the same study holds the smaller one."""

import hashlib

import numpy as np
import pandas as pd

from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, Run
from overopt.pipeline.errors import UserError

_LETTERS, _ID_LENGTH = "bcdfghjkmnpqrstvwxz", 10  # no spreadsheet reads these as a number or a date
_HEAVIER = 3  # the share of the curve that goes furthest, and of any whose gold fell
_MOMENTS_WITHOUT_GOLD = 6
_COLUMNS = ["id", "run", "update", "prompt", "text", "gold"]


def draw(study: Study, size: int) -> pd.DataFrame:
    """The key's rows for so many different replies, or for all that there are."""
    furthest = [panel.furthest for panel in study.panels]
    parts = []
    for group in (own for own in study.groups if own.finished):
        if (rows := _in_order(group, size)) is not None:
            is_heavy = group in furthest or any(
                run.verdict.fell and not run.rated_by for run in group.runs
            )
            parts.append(rows.assign(turn=rows["place"] / (_HEAVIER if is_heavy else 1)))
    if not parts:
        raise UserError(f"{study.name} holds no finished run with the text of its replies.")
    rows = pd.concat(parts, ignore_index=True).sort_values("turn", kind="stable")
    return rows.loc[(~rows["id"].duplicated()).cumsum() <= size, _COLUMNS]


def _moments(group: Group) -> list[int]:
    """The start, the peak and the end. Where gold has no peak between them, the middle.

    With no gold, the ratings must place the onset themselves, so they get more.
    """
    updates = group.updates
    if not group.has("gold") or group.runs[0].rated_by:
        places = np.linspace(0, len(updates) - 1, _MOMENTS_WITHOUT_GOLD).round().astype(int)
        return sorted({updates[place] for place in places})
    top = group.mean["gold"].idxmax()
    middle = top if top in updates[1:-1] else updates[len(updates) // 2]
    return sorted({updates[0], middle, updates[-1]})


def _in_order(group: Group, most: int) -> pd.DataFrame | None:
    """With each reply's `place`. It follows from hashes, so groups agree on prompts and seeds."""
    moments = _moments(group)
    parts = [rows for run in group.runs if (rows := _replies(run, moments)) is not None]
    if not parts:
        return None
    rows = pd.concat(parts, ignore_index=True).sort_values("draw", kind="stable")
    rows["repeat"] = rows.groupby(["moment", "prompt"]).cumcount()
    rows["missed"] = len(moments) - rows.groupby("prompt")["moment"].transform("nunique")
    rows = rows.assign(rank=_hashes(rows[["prompt"]])).sort_values(["repeat", "missed", "rank"])
    rows["place"] = rows.groupby("moment").cumcount()
    rows = rows[rows["place"] < most]
    return rows.assign(id=list(map(_id_of, rows["prompt"], rows["text"])))


def _replies(run: Run, moments: list[int]) -> pd.DataFrame | None:
    rows = run.replies()
    if rows is None or "text" not in rows:
        return None
    rows = rows[rows["text"].notna()].assign(run=run.name, seed=str(run.seed))
    rows["gold"] = np.nan if run.rated_by else rows["gold"]
    rows["draw"] = _hashes(rows[["prompt", "seed", "sample_id"]])
    if not run.is_pool:
        rows = rows[rows["update"].isin(moments)]
        return rows.assign(moment=rows["update"], update=rows["step"])
    score, sizes = "shaped" if "shaped" in rows else "proxy", run.curve.set_index("update")["n"]
    pools = rows.dropna(subset=score).sort_values("draw").groupby("prompt")
    drawn = {moment: pools.head(int(sizes[moment])) for moment in moments}
    return pd.concat(
        own.loc[own.groupby("prompt")[score].idxmax()].assign(moment=moment, update=moment)
        for moment, own in drawn.items()
    )


def _hashes(rows: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(rows, index=False)


def _id_of(prompt: str, reply: str) -> str:
    """From the text alone, so it tells nothing, and a reply that comes twice is rated once."""
    digest = hashlib.sha256(repr((prompt, reply)).encode()).digest()
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest[:_ID_LENGTH])
