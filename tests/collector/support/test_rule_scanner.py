from concurrent.futures import ThreadPoolExecutor

from collector.support.mask_rule import MaskRule
from collector.support.rule_scanner import RuleScanner

RULES = [MaskRule(rb"a", str.lower), MaskRule(rb"end[^s]", str.upper)]


def test_match_at_either_end_of_an_item_belongs_to_that_item():
    items = [b"A..", b"", b"...", b"..a", b"ends", b"the end", b"", b"a end", b"en", b"d"]

    finders = RuleScanner(RULES).select_finders(items)

    assert finders == {0: {str.lower}, 3: {str.lower}, 5: {str.upper}, 7: {str.lower, str.upper}}


def test_rule_without_a_trigger_applies_to_every_item():
    scanner = RuleScanner([*RULES, MaskRule(b"", str.title)])

    assert scanner.select_finders([b"x", b"a"]) == {0: {str.title}, 1: {str.lower, str.title}}


def test_threads_can_share_a_scanner():
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(RuleScanner(RULES).select_finders, [[b"x", b"xxxa" * 5000]] * 16))

    assert results == [{1: {str.lower}}] * 16
