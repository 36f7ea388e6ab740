"""The pages and pictures that a build writes beside the data."""

import base64
import html
import re
from html.parser import HTMLParser

import pyarrow as pa
import pytest

from hats_import import CollectionArguments, IndexArguments, MarginCacheArguments, pipeline
from tests.support.catalogs import assert_sound, at, imported
from tests.support.surveys import saved, survey, with_light_curves

PAGES = {"create_summary_html": True, "create_summary_md": True}
EVERYTHING = {**PAGES, "create_skymap_png": True, "create_partition_info_png": True}
FILES = {"index.html", "README.md", "skymap.png", "partition_info.png"}
MARKUP = '</td><script>alert("x")</script> *a* [b](c) `d` | $e$ {{ 7 * 7 }} &amp; _f_ ~g~ \\h www.example.org'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def read(file):
    return file.read_text("utf-8")


def illustrations(folder):
    return FILES & {file.name for file in folder.iterdir()}


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    """A catalog with markup wherever a user's text can be."""
    table = with_light_curves(survey(400)).append_column(MARKUP, pa.array(["<i>|*"] * 400))
    meaning = {"unit": "mag<sub>", "description": f"of mag {MARKUP}", "ucd": "phot.mag;em.opt"}
    table = table.cast(table.schema.set(3, table.schema.field("mag").with_metadata(meaning)))
    properties = {
        "obs_title": f"title {MARKUP}",
        "obs_description": "# one\n\n```\n- two\x1b",
        "bib_reference_url": "https://example.org/paper?a=1&b=2",
        "prov_progenitor": "javascript:alert(1)",
        "obs_ack": 'https://example.org/" onclick="x',
        "hats_creator": "Høg 星表",
        "<key>": "value",
    }
    path = tmp_path_factory.mktemp("summary") / "sky"
    return imported(table, path, addl_hats_properties=properties, **EVERYTHING), table


def test_the_page_tells_what_the_catalog_holds(described):
    path, table = described
    texts = Page(read(path / "index.html")).texts
    ra = table["ra"].to_numpy()
    expected = {"400", "0 to 399", f"{ra.min():.7g} to {ra.max():.7g}", "lc.band", "“g” to “u”", "Høg 星表"}
    assert expected | {"mag<sub>", "phot.mag;em.opt"} <= set(texts)
    assert str(path.parent) not in "".join(texts) + read(path / "README.md")
    assert_sound(path)


def test_the_page_is_self_contained(described):
    path, _ = described
    tags = Page(read(path / "index.html")).tags
    pictures = [
        base64.b64decode(a["src"].removeprefix("data:image/png;base64,")) for _, a in tags if "src" in a
    ]
    assert pictures == [(path / name).read_bytes() for name in ("skymap.png", "partition_info.png")]
    assert [(tag, a) for tag, a in tags if "href" in a] == [
        ("a", {"href": "https://example.org/paper?a=1&b=2"})
    ]


def test_users_text_stays_text_in_the_page(described):
    page = Page(read(described[0] / "index.html"))
    assert not {"script", "i", "sub", "key"} & {tag for tag, _ in page.tags}
    assert {f"title {MARKUP}", MARKUP, f"of mag {MARKUP}", "“<i>|*”", "<key>"} <= set(page.texts)
    assert r"# one ``` - two\x1b" in page.texts


def test_users_text_stays_text_in_the_readme(described):
    markdown = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    rendered = Page(markdown.render(read(described[0] / "README.md")))
    page = Page(read(described[0] / "index.html"))
    structure = {"h1", "h2", "p", "table", "thead", "tbody", "tr", "th", "td", "pre", "code"}
    assert [tag for tag, _ in rendered.tags if tag not in structure] == ["img", "img", "a"]
    theirs = {text for text in page.texts if re.search("[<`]|javascript|onclick", text)}
    assert len(theirs) > 8 and theirs <= set(rendered.texts)


def test_the_snippet_opens_the_catalog_and_finds_rows(described, monkeypatch):
    path, _ = described
    code = html.unescape(re.search(r"<pre>(.*)</pre>", read(path / "index.html"), re.S)[1])
    assert f"```python\n{code}\n```" in read(path / "README.md")
    monkeypatch.chdir(path.parent)
    exec(code, variables := {})
    assert len(variables["rows"]) > 0


@pytest.mark.parametrize(
    ("argument", "name"),
    [
        ("create_summary_md", "README.md"),
        ("create_skymap_png", "skymap.png"),
        ("create_partition_info_png", "partition_info.png"),
    ],
)
def test_each_argument_writes_its_own_file(tmp_path, argument, name):
    path = imported(survey(50), tmp_path / "sky", **{argument: True})
    assert illustrations(path) == {name}
    assert name != "README.md" or ".png" not in read(path / name)


def test_a_collections_page_lists_its_members(tmp_path):
    arguments = CollectionArguments(
        **at(tmp_path / "sky"), **PAGES, addl_hats_properties={"obs_title": "All"}
    )
    arguments.catalog(input_path=saved(survey(200), tmp_path / "raw"), output_artifact_name="main")
    pipeline(arguments.add_margin(is_default=True, margin_threshold=60).add_index(indexing_column="id"))
    page = Page(read(tmp_path / "sky/index.html"))
    assert {"All", "200", "main", "main_1arcmin", "Default margin", "main_id", "Index on id"} <= set(
        page.texts
    )
    assert [tag for tag, _ in page.tags].count("img") == 2


def test_a_margin_and_an_index_have_pages_of_their_own(described, tmp_path):
    source = {"input_catalog_path": described[0], **PAGES}
    pipeline(MarginCacheArguments(**at(tmp_path / "margin"), **source, margin_threshold=0.001))
    pipeline(IndexArguments(**at(tmp_path / "index"), **source, indexing_column="id"))
    assert {"HATS margin", "0", "0.001 arcsec"} <= set(Page(read(tmp_path / "margin/index.html")).texts)
    assert {"HATS index", "400", "Index on"} <= set(Page(read(tmp_path / "index/index.html")).texts)
