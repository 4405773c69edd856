import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import isotach
from isotach.report.site.wording import chance_text, threshold_text
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import predict_warnings

HOSTILE = "=<script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def phone(browser):
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    page.on("request", lambda request: request.url.startswith("file:") or pytest.fail(request.url))
    return page


@pytest.fixture(scope="module")
def live_site(typed_runs, station_files, reports, tmp_path_factory):
    """Two domains: one with red at every station, and one with no flag."""
    models = [isotach.load(typed_runs(name)) for name in ("soft_som", "batch_som")]
    models[0].thresholds[:], models[1].thresholds[:] = 0, 2
    fields, out = isotach.open_fields(station_files / "run.nc"), tmp_path_factory.mktemp("live")
    fields = fields.isel(time=[0, 4])
    known = reports[reports.time <= fields.time.values[0]]
    predict_warnings(models, fields, RunFolder(out), observations=known)
    return out / "site"


def boxes(locator):
    script = (
        "all => all.map(x => x.getBoundingClientRect()).map(r => [r.x, r.y, r.right, r.bottom])"
    )
    return np.array(locator.evaluate_all(script))


def is_sound(page):
    """It fits its screen, runs nothing, and its targets fit a finger."""
    sizes = boxes(page.locator("nav a:visible, button:visible, a.flag:visible, .tap:visible"))
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert (sizes[:, 2:] - sizes[:, :2]).min() >= 43.9
    return page.locator("script, i").count() == 0


def test_a_forecaster_goes_from_a_flag_to_its_types_and_back(phone, predicted):
    page, warnings = phone, pd.read_csv(predicted / "warnings.csv")
    page.goto((predicted / "site/index.html").as_uri())
    table = page.locator("table")
    expect(table).to_be_hidden()
    page.get_by_role("button", name="All flags by lead").click()
    expect(table.get_by_text(HOSTILE)).to_be_visible()
    assert is_sound(page) and table.locator("th.untrained").count() == 14
    for colour, symbol in (("red", "■"), ("yellow", "▲")):
        assert (
            table.locator(f"a.{colour}", has_text=symbol).count() == (warnings.flag == colour).sum()
        )
    ranks = {"none": 0, "yellow": 1, "red": 2}
    flag, observed = warnings.flag.map(ranks), warnings.observed_flag.map(ranks)
    reported = warnings.observed.notna()
    for name, expected in {
        "hit": (flag == observed) & (flag > 0),
        "false alarm": (flag > observed) & reported,
        "miss": flag < observed,
        "no report": (flag > 0) & ~reported,
    }.items():
        assert table.locator("a .verdict", has_text=name).count() == expected.sum()
        assert page.locator("dialog .key .verdict", has_text=name).count() == 1
    assert page.locator(".misses li").count() == ((observed == 2) & (flag < 2)).sum()

    table.locator("a.flag").last.click()
    part = page.locator(".part:visible")
    expect(page.get_by_role("heading", level=1)).to_be_in_viewport()
    expect(part.locator(".chances")).to_be_in_viewport()
    page.wait_for_load_state()
    assert is_sound(page) and part.locator("img").count() == 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    cases = int(re.search(r"the (\d+) past cases", part.inner_text())[1])
    assert part.locator(".dates li").count() == cases

    part.get_by_role("link", name="in the atlas").first.click()
    expect(page.locator(".type:target table")).to_be_visible()
    assert is_sound(page) and page.locator(".part:visible").count() == 1
    assert page.locator(".type:target .values text").count() > 0
    page.get_by_role("link", name="All flags").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Replay")


def test_a_leads_table_keeps_its_headers_and_agrees_with_its_key(phone, predicted):
    phone.goto((predicted / "site/domain1/visibility-1.html").as_uri())
    expect(phone.locator(".note")).to_contain_text("never trained")
    assert is_sound(phone) and boxes(phone.locator("th.sets", has_text="sets red"))[0, 2] < 390
    red = float(re.search(r"([\d.]+)% or more", phone.locator(".key li").first.inner_text())[1])
    for row in phone.locator("tbody tr").all():
        chance = float(row.locator(".sets").first.inner_text()[:-1])
        assert (chance >= red) == bool(row.locator("a.red").count())
    assert re.search(r"hPa;.*500 hPa height", phone.locator("figcaption").first.inner_text())
    phone.locator(".scroll").evaluate("x => { x.scrollIntoView(); x.scrollTo(150, 40) }")
    (left, top, *_), corner = boxes(phone.locator(".scroll"))[0], "document.elementFromPoint"
    assert phone.evaluate(f"{corner}({left + 60}, {top + 20}).textContent") == "station"


def test_a_chance_is_never_rounded_across_its_threshold():
    assert (threshold_text(0.0617), chance_text(0.058, 0.0617)) == ("6.2%", "6%")
    for chance, threshold in np.random.default_rng(0).uniform(0.05, 0.07, (2000, 2)):
        shown, key = chance_text(chance, threshold), threshold_text(threshold)
        assert (float(shown[:-1]) >= float(key[:-1])) == (chance >= threshold)
        assert abs(float(shown[:-1]) - 100 * chance) <= 0.5


@pytest.mark.parametrize("width", [390, 1280])
def test_a_live_site_names_every_red_station_and_holds_the_focus(browser, live_site, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.goto((live_site / "index.html").as_uri())
    text = page.locator("body").inner_text()
    assert "12 red and 0 yellow" in text and "No flag at any of the 12" in text
    assert "Mon 09:00 to 15:00 UTC" in text and "no lead covers Mon 03:00 to 09:00" in text
    assert re.search(r"\d+ of \d+ such flags were right", text) and "<i>cold</i>" in text
    assert is_sound(page) and page.locator(".verdict").count() == 0
    names = boxes(page.locator("a.station.red text"))
    overlaps = (names[:, None, :2] < names[:, 2:] - 2).all(-1)
    assert len(names) == 12 == (overlaps & overlaps.T).sum()

    page.get_by_role("button", name="All flags by lead").last.press("Enter")
    for _ in range(20):
        page.keyboard.press("Tab")
        assert (
            page.locator("body :focus").count()
            == page.locator("dialog:modal:focus-visible, dialog:modal :focus-visible").count()
        )
    page.keyboard.press("Escape")
    page.locator("a.station", has_text="S05").first.locator("rect").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("S05")
    expect(page.get_by_role("columnheader", name="the reports add")).to_be_visible()
    assert is_sound(page)


def test_the_atlas_marks_the_wettest_types(phone, typed_runs):
    folder = typed_runs("soft_som")
    phone.goto((folder / "atlas.html").as_uri())
    assert is_sound(phone) and phone.evaluate("document.documentElement.scrollHeight") < 4000
    assert phone.locator("a.region").count() == 12
    model, part = isotach.load(folder), phone.locator(".part:visible")
    wet = (model.archive.weather[:, model.slot_of[:, 0] == 0, 0] >= 1).float().mean(1)
    by_type = pd.Series(wet.numpy()).groupby(model.archive.types[:, 0].numpy())
    wettest = by_type.mean()[by_type.size() >= 10].nlargest(3)
    marked = part.locator(".type.marked b").all_inner_texts()
    assert set(marked) == {f"P-A{k + 1}" for k in wettest.index} and marked


def test_several_domains_share_a_site_with_no_broken_link(live_site):
    pages = {page.resolve(): page.read_text("utf-8") for page in live_site.rglob("*.html")}
    assert len(pages) == 1 + 2 * (12 + 1) + 2 * (5 + 4)
    ids = {page: {"", *re.findall(r'id="([^"]+)"', text)} for page, text in pages.items()}
    for page, text in pages.items():
        for name, part in set(re.findall(r'(?:href|src)="([^"#]*)#?([^"]*)"', text)):
            target = (page.parent / name).resolve() if name else page
            assert target.is_file() and part in ids.get(target, {""})
