from conformance.ops_page import EXCEPTIONS, PAGE, core_ops, is_covered, page


def test_every_core_op_is_covered_or_listed_as_an_exception():
    missing = {op.overloadpacket.__name__ for op in core_ops() if not is_covered(op)}
    assert missing == set(" ".join(EXCEPTIONS.values()).split())


def test_the_page_of_ops_is_current():
    assert PAGE.read_text() == page(), "run `make ops-page`"
