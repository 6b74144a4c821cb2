import pytest

from support.explain import CASES

pytestmark = pytest.mark.browser

VIEWS = [
    "q=aten::add_",
    "by=release&key=QuantizedCPU&q=aten::mul",
    "q=aten::mm&op=aten::add_.Tensor&on=QuantizedCPU",
    "view=compare&old=1.9&new=2.6",
    "by=all&q=aten::mm",
    "call=aten::addmm",
    "view=findings",
    "view=overview",
]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 360)])
def test_axe_finds_no_violation_and_the_page_fits_the_screen(visitor, index, scheme, width):
    visitor.page.emulate_media(color_scheme=scheme)
    visitor.page.set_viewport_size({"width": width, "height": 800})
    for view in VIEWS:
        visitor.open(index, view)
        visitor.open_all("#filters, .charts > details, #gaps, #regressions details")
        assert visitor.problems() == [], view
    visitor.paste("\n".join(case["text"] for case in CASES[:3]))
    assert visitor.problems() == []


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 360)])
def test_the_same_holds_with_checks(visitor, checked_index, scheme, width):
    visitor.page.emulate_media(color_scheme=scheme)
    visitor.page.set_viewport_size({"width": width, "height": 800})
    for view in (
        "by=release&outcome=failed",
        "op=a::mixed&on=CPU",
        "call=a::mixed",
        "view=findings",
    ):
        visitor.open(checked_index, view)
        visitor.open_all("#filters, #checks details, .findings details")
        assert visitor.problems() == [], view
