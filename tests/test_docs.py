import re
from pathlib import Path

import pytest

import lshknn

ROOT = Path(__file__).parents[1]


def examples(page):
    found = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert found
    return "".join(found)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/shop.md", "docs/families.md", "docs/analyses.md"]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples(page), {})


def test_the_shop_guide_runs_on_a_cluster(cluster):
    exec(examples("docs/shop.md").replace('"./data"', repr(cluster)), {})
    with lshknn.connect(cluster) as db:
        db.alias("live", None)
        for name in ("shoes", "shoes-v2", "customers"):
            db.drop(name)
