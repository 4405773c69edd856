import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from samples import run


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("width", [1280, 375])
def test_a_forecaster_goes_from_a_flag_to_its_types(browser, predicted, typed, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def fits():
        return page.evaluate("document.documentElement.scrollWidth") <= width

    page.goto((predicted / "site/index.html").as_uri())
    table = page.locator("table")
    expect(table).to_be_hidden()
    assert fits()
    page.get_by_role("button", name="All flags by lead").click()
    expect(table.get_by_text("=<script>alert(1)</script>")).to_be_visible()
    assert page.locator("script").count() == 0
    flags = pd.read_csv(predicted / "warnings.csv").flag
    for colour, symbol in (("red", "■"), ("yellow", "▲")):
        assert table.locator(f"a.{colour}", has_text=symbol).count() == (flags == colour).sum()
    assert table.locator("th.untrained").count() == 14

    table.locator("a.flag").first.click()
    expect(page.get_by_role("columnheader", name="observed")).to_be_visible()
    page.wait_for_load_state()
    assert page.locator(".three").first.locator("img").count() == 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert fits() and page.locator("script").count() == 0
    page.goto((typed / "atlas.html").as_uri())
    assert page.locator(".types svg").count() > 20 and fits()
    assert all(url.startswith("file:") for url in requests)


def test_two_domains_share_a_site_with_no_broken_link(typed, station_files, tmp_path):
    run(
        "predict", f"ckpt=['{typed}','{typed}']", f"input={station_files}/run.nc", f"out={tmp_path}"
    )
    pages = list((tmp_path / "site").rglob("*.html"))
    assert len(pages) == 1 + 2 * 19 * 4
    for page in pages:
        for target in re.findall(r'(?:href|src)="([^"]+)"', page.read_text(encoding="utf-8")):
            assert (page.parent / target).is_file()
