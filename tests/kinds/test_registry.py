"""The table of our own kinds."""

import pytest

from gcs_ray.options.registry import KINDS, find_kind


@pytest.mark.parametrize("section", KINDS)
def test_each_line_names_a_class_of_its_section(section):
    assert {find_kind(section, name, "kind").section for name in KINDS[section]} == {section}
