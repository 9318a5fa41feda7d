import re
from dataclasses import fields

from tests.metrics.scrapes import families
from tests.processes.scripts import ROOT
from tieredmem import Stats

PAGE = (ROOT / "docs" / "reference" / "metrics.md").read_text(encoding="utf-8")


def test_the_table_lists_exactly_the_real_families():
    rows = re.findall(r"^\| `(tieredmem_\w+)` \| (\w+) \|([^|]*)\|", PAGE, re.MULTILINE)
    listed = [(name, (kind, ("cache", *re.findall(r"`(\w+)`", labels)))) for name, kind, labels in rows]
    assert sorted(listed) == sorted(families().items())


def test_the_table_names_exactly_the_fields_of_stats():
    cells = re.findall(r"^\| `tieredmem_.*\|([^|]*)\|$", PAGE, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", "".join(cells))) == sorted(field.name for field in fields(Stats))
