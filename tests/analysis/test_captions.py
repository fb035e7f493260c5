from overopt.analysis.study.captions import setup_labels


def labels(*identities):
    return setup_labels(identities, identities, [set()] * len(identities))


def test_a_few_keys_that_change_together_are_all_named():
    assert labels({"a": 1, "b": 1}, {"a": 2, "b": 2}) == ["a = 1, b = 1", "a = 2, b = 2"]


def test_of_many_keys_that_change_together_enough_are_named():
    first, second = dict.fromkeys("abcd", 1), dict.fromkeys("abcd", 2)
    assert labels(first | {"e": 1}, first | {"e": 2}, second | {"e": 1}) == [
        "a = 1, e = 1, and other settings",
        "a = 1, e = 2, and other settings",
        "a = 2, e = 1, and other settings",
    ]


def test_a_model_is_named_before_the_rates_that_follow_from_it():
    keys = ("gold.lr", "policy.name", "ppo.lr", "sft.lr")
    found = labels(dict.fromkeys(keys, 1), dict.fromkeys(keys, 2))
    assert found[0] == "policy.name = 1, and other settings"
