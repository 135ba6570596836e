import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from made_up_runs import write_curve, write_point

import tandem


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def pictures(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
        return [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in sources]


def test_the_report_has_scores_differences_and_diagnostics():
    for seed, last in enumerate([10, 20]):
        write_curve(f"runs/a{seed}", [0, last], seed=seed, gamma=0.5)
    write_curve("runs/b", [7], gamma=0.9, steps=1000)
    tandem.plot("runs", out="report.html")
    page = Page("report.html")
    assert {"15 [10, 20]", "7", "1 (1 unfinished)", "gamma", "0.5", "0.9", "MPO's diagnostics"} <= set(
        page.texts
    )
    curves, diagnostics = ("".join(picture.itertext()) for picture in page.pictures())
    assert "gamma=0.5" in curves
    assert "mpo/temperature" in diagnostics


def test_names_stay_text_and_nothing_is_fetched():
    name = '"><b>£ & $x_$</b>'
    for index, point in enumerate([(1, 2), (2, 1)]):
        write_point(f"runs/<i>{index}", point, objectives=(name, "other"), env=name, env_kwargs={name: index})
    tandem.plot("runs", out="report.html")
    page = Page("report.html")
    assert {name, "<i>0", "Pareto front"} <= set(page.texts)
    assert not {"b", "i", "script", "link", "a"} & {tag for tag, _ in page.tags}
    used = {attribute for _, attributes in page.tags for attribute in attributes}
    assert used <= {"lang", "charset", "name", "content", "http-equiv", "class", "alt", "src"}
    assert [name in "".join(picture.itertext()) for picture in page.pictures()] == [True, True]
