from itertools import combinations, product

from tests.kernels.test_tile_matrix import CASES
from tests.sweeps import covering


def pairs(cases):
    return {pair for case in cases for pair in combinations(enumerate(case), 2)}


def test_a_few_cases_of_the_tile_matrix_have_every_pair_of_its_values():
    cases = [case.values for case in CASES]
    kept = [cases[index] for index in covering(cases, len(cases), seed=0)]
    assert (len(cases), pairs(kept), len(kept) < 45) == (864, pairs(cases), True)


def test_a_limit_is_spent_on_single_values_first():
    cases = list(product("abc", "wxyz"))
    assert {value for index in covering(cases, 4, seed=0) for value in cases[index]} == set("abcwxyz")
