import pytest

import carvejax as cj
from carvejax.io.names import assign_roles

ALIASES = {"trials": ("trials", "impressions", "visitors")}


def test_two_candidates_for_one_role_raise():
    with pytest.raises(cj.InputError, match=r"t.csv: .*'Impressions', 'visitors'.*columns={'trials'"):
        assign_roles(["visitors", "Impressions"], ALIASES, {}, "t.csv")


def test_role_is_settled_by_option_own_name_or_preference_order():
    names = ["visitors", "impressions"]
    assert assign_roles(names, ALIASES, {"trials": "visitors"}, "t.csv") == {"trials": 0}
    assert assign_roles([*names, "Trials"], ALIASES, {}, "t.csv") == {"trials": 2}
    assert assign_roles(names, ALIASES, {}, "t.csv", ordered_roles=["trials"]) == {"trials": 1}
