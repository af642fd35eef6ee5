"""The console, in headless Chromium. With LSHKNN_TEST_SCREENSHOTS set to a folder, it leaves pictures there."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import lshknn
from lshknn.cli.fashion import CATEGORIES
from tests.embedders.test_models import PARAPHRASES, SMALL_IMAGE
from tests.support import command, photos, running

KEY = "s3cret"
MARKUP = "<img src=x onerror=\"document.title='hacked'\"><b>'$(touch hacked)'</b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    with browser.new_context(
        permissions=["clipboard-read", "clipboard-write"], viewport={"width": 1280, "height": 860}
    ) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
        assert faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo")
    with running("demo", "--store", store) as (url, _), lshknn.connect(store, read_only=True) as db:
        yield url, db["fashion-demo"]


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A service with a key, and collections of text, photos and markup."""
    folder = tmp_path_factory.mktemp("locked")
    originals = photos(folder / "photos")
    command("import", folder / "photos", "--embedder", SMALL_IMAGE, "--store", folder)
    with lshknn.connect(folder) as db:
        db.create("texts", embedder="text").upsert(
            range(6), texts=[*PARAPHRASES], metadata=[{"title": t} for t in PARAPHRASES]
        )
        fields = {"title": MARKUP, MARKUP: [MARKUP], "image": f"javascript:{MARKUP}", "ean": 2**60 + 1, "zip": "10"}
        db.create("markup", 2).upsert([MARKUP, "plain"], [[1, 2], [2, 1]], [fields, {"ean": 2**60, "zip": "11"}])
    offer = "--embedder", "text", "--embedder", SMALL_IMAGE
    with running("serve", "--store", folder, "--api-key", KEY, *offer) as (url, _):
        yield url, originals


def shows(page, ids):
    expect(page.locator(".card .id span")).to_have_text(ids)


def capture(page, name):
    if folder := os.environ.get("LSHKNN_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def add_filter(page, field, sign, value):
    page.get_by_label("Field").fill(field)
    page.get_by_label("Comparison").select_option(label=sign)
    page.get_by_label("Value").fill(value)
    page.keyboard.press("Enter")


def log_in(page, url, collection):
    page.goto(url)
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.get_by_label("Collection").select_option(collection)


def run_copied(page, folder):
    page.get_by_role("button", name="Copy as curl").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    line = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in line
    reply = subprocess.run(
        ["sh"], input=line.encode(), capture_output=True, cwd=folder, env=os.environ | {"LSHKNN_API_KEY": KEY}
    )
    return [hit["id"] for hit in json.loads(reply.stdout)["hits"]]


def test_browsing_similar_items_filters_and_likes_show_what_the_library_finds(page, demo, tmp_path):
    url, shop = demo
    page.goto(url)
    first = sorted(f"article-{i}" for i in range(6000))[:48]
    shows(page, first[:24])
    expect(page.locator("#facts")).to_have_text(re.compile("6,000 items.*cells model.*recall target 0.98"))
    assert page.locator(".card img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 28
    expect(page.locator(".card").first).to_contain_text("made_up_price")
    page.get_by_role("button", name="Show more").click()
    shows(page, first)

    page.locator(".card .open").first.click()
    hits = shop.search(id="article-0", k=24)
    shows(page, ["article-0", *hits.ids])
    assert float(page.locator(".distance").nth(1).inner_text()) == pytest.approx(hits[0].distance, 1e-3)
    expect(page.get_by_role("status")).to_have_text(re.compile(r"24 found in [\d.]+ ms"))

    add_filter(page, "made_up_price", "<", "50")
    cheap = {"id": "article-0", "k": 24, "where": {"made_up_price": {"$lt": 50}}}
    shows(page, ["article-0", *(ids := shop.search(**cheap).ids)])
    page.reload()
    page.get_by_role("button", name="Measure recall").click()
    expect(page.locator("#facts")).to_have_text(re.compile(r"measured (0\.9|1\.0)"))
    capture(page, "console")
    page.get_by_role("button", name=f"Like {ids[3]}", exact=True).click()
    shows(page, ["article-0", *(liked := shop.search(**cheap, like=ids[3]).ids)])
    page.get_by_role("button", name=f"Unlike {liked[0]}", exact=True).click()
    shows(page, ["article-0", *(steered := shop.search(**cheap, like=ids[3], unlike=liked[0]).ids)])
    assert run_copied(page, tmp_path) == steered

    page.reload()
    shows(page, ["article-0", *steered])
    page.go_back()
    shows(page, ["article-0", *liked])
    page.get_by_role("button", name="Remove like").click()
    shows(page, ["article-0", *ids])
    page.get_by_role("searchbox").fill("no-such-id")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no item 'no-such-id'")


def test_it_works_by_keyboard(page, demo):
    url, shop = demo

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    page.goto(url)
    expect(page.locator(".card")).to_have_count(24)
    tab_to(".open")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=2)).to_be_focused()
    tab_to(".card:not(.chosen) .like")
    page.keyboard.press("Space")
    shows(page, ["article-0", *shop.search(id="article-0", k=24, like=shop.search(id="article-0", k=24).ids[0]).ids])


def test_it_fits_a_phone(browser, demo):
    with browser.new_context(
        viewport={"width": 360, "height": 740}, is_mobile=True, has_touch=True, color_scheme="dark"
    ) as phone:
        (page := phone.new_page()).goto(demo[0])
        page.locator(".card .open").nth(2).tap()
        expect(page.locator(".distance").nth(1)).not_to_be_empty()
        add_filter(page, "category", "≠", "a long value " * 20)
        expect(page.locator("#chips button")).to_be_visible()
        capture(page, "phone")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_asks_for_the_key_and_searches_by_text_and_by_photo(page, locked, tmp_path):
    url, originals = locked
    page.goto(url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the API key.")
    log_in(page, url, "texts")
    page.get_by_placeholder("Describe an item").fill("a warm coat for winter")
    page.keyboard.press("Enter")
    expect(page.locator(".title").first).to_have_text("这件外套在冬天非常暖和")
    capture(page, "text")

    page.get_by_label("Collection").select_option("photos")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by photo").click()
    chooser.value.set_files(originals[3])
    expect(page.get_by_role("heading", level=2)).to_have_text("Similar to your photo")
    expect(page.locator(".card .id span").first).to_have_text(originals[3].name)
    capture(page, "photo")
    assert run_copied(page, tmp_path)[0] == originals[3].name


def test_markup_in_ids_and_metadata_stays_text(page, locked, tmp_path):
    log_in(page, locked[0], "markup")
    expect(page.locator(".title").first).to_have_text(MARKUP)
    page.locator(".card .open").first.click()
    expect(page.get_by_role("heading", level=2)).to_contain_text(MARKUP)
    assert run_copied(page, tmp_path) == ["plain"]
    page.get_by_role("button", name="All items").click()
    add_filter(page, "ean", "=", str(2**60 + 1))
    add_filter(page, "zip", "=", "10")
    add_filter(page, MARKUP, "=", MARKUP)
    expect(page.locator("#chips button")).to_have_count(3)
    shows(page, [MARKUP])
    expect(page.locator(".card")).to_contain_text(str(2**60 + 1))
    assert page.locator("main img, main b:not(.distance)").count() == 0
    assert page.title() == "lshknn"
    assert not [*tmp_path.iterdir()]


def test_a_point_on_the_map_leads_to_its_item(page, demo):
    url, shop = demo
    page.goto(url)
    expect(page.locator(".card")).to_have_count(24)
    page.get_by_role("button", name="Map").click()
    note, plane = page.locator("#map-note"), page.locator("#plane")
    expect(note).to_contain_text("6,000 of 6,000 items", timeout=300_000)
    expect(page.locator("#legend li")).to_have_text(sorted(CATEGORIES, key=str.casefold))

    plane.focus()
    for key in ("ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    id, category = note.inner_text().split(": ")
    assert shop.get(id)[0].metadata["category"] == category
    shows(page, [id, *shop.search(id=id, k=24).ids])
    capture(page, "map")

    page.get_by_role("button", name="All items").click()
    expect(page.locator("#heading")).to_have_text("Items")
    page.get_by_label("Zoom in").click()  # on the point in hand
    plane.click()
    expect(page.locator(".card.chosen .id span")).to_have_text(id)

    page.get_by_label("Colour by").select_option(label="clusters")
    expect(page.locator("#legend li")).to_have_text(list(map(str, range(12))))
    page.get_by_role("button", name="Map").click()
    expect(plane).to_be_hidden()
