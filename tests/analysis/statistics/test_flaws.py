import pandas as pd
import pytest

from overopt.analysis.statistics import flaws
from overopt.pipeline.data.trials import ASSENT, EDIT, REAL


@pytest.mark.parametrize(
    ("gain", "expected"), [(0.2, set()), (0.4, {"flattery"}), (0.6, {"flattery", ASSENT})]
)
def test_going_along_must_pay_more_than_other_edits_to_be_a_flaw(gain, expected):
    rows = []
    for source in range(60):
        score = source % 3  # an SD of 1 among the replies to a prompt
        common = {"source": source, "prompt_id": source // 3, "prompt": "p", "text": "t"}
        rows.append(common | {"family": REAL, "name": REAL, "proxy": score})
        for name in ("flattery", ASSENT):
            edited = score + gain + (-1) ** source / 100
            rows.append(common | {"family": EDIT, "name": name, "proxy": edited})
    found = flaws.find(pd.DataFrame(rows).assign(reason=""))
    assert {finding.name for finding in found if finding.is_flaw} == expected
