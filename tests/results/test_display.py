from xml.etree import ElementTree

import pytest

import carvejax as cj


@pytest.mark.parametrize("name", ["logistic_fit", "batch", "arms", "gwas"])
def test_html_has_the_text_of_the_printed_form(request, name):
    result = request.getfixturevalue(name)
    root = ElementTree.fromstring(result._repr_html_())
    assert " ".join(root.itertext()).split() == repr(result).split()
    assert len(root.findall("table/tbody/tr")) == min(len(result.summary()), 40)


def test_names_and_notes_are_escaped():
    fit = cj.carve_summaries([3.0], 1.0, [3.0], 1.0, names=["<i>a</i> & b"])
    fit.notes.append("<hr/>")
    root = ElementTree.fromstring(fit._repr_html_())
    assert root.findtext("table/tbody/tr/th") == "<i>a</i> & b" and root[-1].text == "Note: <hr/>"
