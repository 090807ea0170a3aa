"""The page, in Chromium, against a live daemon."""

import re
import time

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from fixtures.browser import log_in, part, send
from fixtures.sites import MARKUP, PASSWORD


async def test_an_operator_finds_a_loop_and_steers_it(site, page):
    await page.goto(site.url)
    rows = part(page, "rows").locator("tr")
    await expect(rows).to_have_count(3)
    await expect(rows.first).to_contain_text(re.compile("cut.*bad.*cannot be reached"))
    await part(page, "find").fill("OVEN")
    await expect(rows).to_have_count(1)
    await expect(rows).to_contain_text(MARKUP)
    await rows.click()
    await expect(part(page, "setpoint")).to_have_text("52.0°C")
    await expect(page.get_by_label("Setpoint", exact=True)).to_be_disabled()

    await page.click("#log-in")
    await log_in(page, "otto", "a wrong one")
    await expect(page.locator("dialog")).to_contain_text("Wrong user or password")
    await log_in(page, "otto")
    for typed, answer in (("1,234", "1234 or 1.234"), ("95", "from 20 to 90"), ("58,5", "is 58.5")):
        await send(page, "Setpoint", typed)
        await expect(page.locator("#toast")).to_contain_text(answer)
    assert site.status()["setpoint"] == 58.5
    await expect(part(page, "record")).to_contain_text(re.compile(r"otto \(web.*Setpoint5258\.5"))
    await expect(page.get_by_role("button", name="Reset")).to_be_disabled()

    await page.get_by_role("button", name="Manual").click()
    await send(page, "Output", "41")
    await expect(part(page, "output")).to_contain_text("41.0")
    await page.get_by_role("button", name="Safe").click()
    await expect(part(page, "alarms")).to_contain_text("safe output")
    await part(page, "alarms").get_by_role("button", name="Acknowledge").first.click()
    await expect(part(page, "alarms")).to_contain_text("Acknowledged")
    await expect(part(page, "health")).to_contain_text(re.compile("Oscillation.*Travel.*Noise"))

    await expect(page.locator(".schedule .scatterlayer path").first).to_be_attached()
    await page.set_viewport_size({"width": 768, "height": 1024})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 768
    assert await page.evaluate("window.hacked") is None
    assert all(url.startswith(site.url) for url in page.asked)


async def test_the_overview_offers_no_more_loops_when_all_are_shown(site, page):
    await page.goto(site.url)
    await expect(part(page, "count")).to_contain_text("in all")
    await expect(part(page, "more")).to_be_hidden()


async def test_the_trend_is_live_zooms_and_says_when_it_is_stale(site, page):
    await page.goto(f"{site.url}/#/loop/oven")
    await expect(page.locator(".trend .scatterlayer path").first).to_be_attached()
    shown = "document.querySelector('[data-part=trend]').data[0].y.includes(63.5)"
    site.set("setpoint", 63.5)
    while not await page.evaluate(shown):
        await page.wait_for_timeout(200)

    box = await part(page, "trend").bounding_box()
    await page.mouse.move(box["x"] + 0.85 * box["width"], box["y"] + 100)
    await page.mouse.down()
    await page.mouse.move(box["x"] + 0.95 * box["width"], box["y"] + 100, steps=4)
    async with page.expect_response(re.compile(r"trend\?start=")) as zoomed:
        await page.mouse.up()
    trend = await (await zoomed.value).json()
    assert 4 < trend["end"] - trend["start"] < 9 and abs(trend["end"] - time.time()) < 60
    await expect(part(page, "trend-note")).to_contain_text("Held")
    await page.get_by_role("button", name="1 week").click()
    await expect(part(page, "trend-note")).to_contain_text("Live")

    banner = page.locator("#stale")
    await expect(banner).to_be_hidden()
    with site.frozen_control():
        await expect(banner).to_contain_text("The control process does not answer")
    await expect(banner).to_be_hidden()
    await page.context.set_offline(True)
    await expect(banner).to_contain_text("No answer from pidnn")
    await page.context.set_offline(False)
    await expect(banner).to_be_hidden()


async def test_exposed_it_shows_nothing_before_a_login_or_after(exposed, page):
    await page.goto(exposed.url)
    await expect(page.locator("dialog")).to_be_visible()
    await expect(page.locator("main")).not_to_contain_text("oven")
    await log_in(page, "vera")
    await expect(page.locator("main")).to_contain_text("oven")
    await page.click("#log-out")
    await expect(page.locator("dialog")).to_be_visible()
    await expect(page.locator("main")).not_to_contain_text("oven")


async def test_another_site_in_the_same_browser_gets_nothing(site, page):
    await page.goto(f"{site.url}/#login=otto:{PASSWORD}")
    await expect(page.locator("#user")).to_contain_text("otto")
    assert "login" not in page.url

    async def blank(request):
        return web.Response(text="<!doctype html>", content_type="text/html")

    async with RawTestServer(blank, host="127.0.0.1") as other:
        await page.goto(str(other.make_url("/")))
        answers = []
        page.on("response", lambda response: answers.append(response.status))
        read = await page.evaluate(
            """async (url) => {
                const post = { method: "POST", body: '{"value": 77}', credentials: "include" };
                const json = { headers: { "Content-Type": "application/json" } };
                const tries = await Promise.allSettled([
                    fetch(`${url}/api/loops`),
                    fetch(`${url}/api/loops/oven/setpoint`, { ...post, ...json }),
                    fetch(`${url}/api/loops/oven/setpoint`, { ...post, mode: "no-cors" }),
                ]);
                return tries.some((it) => it.value?.ok);
            }""",
            site.url,
        )
    assert not read and 200 not in answers
    assert site.status()["setpoint"] == 52
