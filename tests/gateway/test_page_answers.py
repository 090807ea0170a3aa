"""What an operator must be able to see and do on the page, at a desk and on a phone."""

import re

from playwright.async_api import expect

from fixtures.browser import log_in, new_page, part, send
from fixtures.sites import PASSWORD, wait_for

TREND = "document.querySelector('[data-part=trend]')"


async def open_as(page, site, user, address):
    await page.goto(f"{site.url}/#login={user}:{PASSWORD}")
    await expect(page.locator("#log-out")).to_be_visible()
    await page.goto(f"{site.url}/#/{address}")


async def until(page, expression):
    for _ in range(150):
        if await page.evaluate(f"() => {{ try {{ return {expression}; }} catch {{}} }}"):
            return
        await page.wait_for_timeout(200)
    raise AssertionError(expression)


def trip(site, *loops):
    for loop in loops:
        assert site.set("mode", "safe", loop=loop)


async def test_all_alarms_are_in_one_list_and_one_click_acknowledges_them(site, page):
    before = site.fetch("/api/alarms")[1]["time"]
    trip(site, "oven")
    await open_as(page, site, "otto", "")
    await page.click("#unacknowledged")
    await expect(part(page, "list")).to_contain_text(re.compile("oven.*safe output.*cut"))
    assert site.fetch("/api/alarms/acknowledge", {"value": 1e10}, "vera")[0] == 403
    unseen = site.fetch("/api/alarms/acknowledge", {"value": before}, "otto")
    assert unseen[1]["text"] == "0 acknowledged"

    wait_for(lambda: site.set("mode", "auto"))
    over = part(page, "list").get_by_text("Over", exact=True)
    await expect(over).to_have_css("background-color", "rgb(242, 178, 0)")
    await page.get_by_role("button", name="Acknowledge all").click()
    await expect(page.locator("#unacknowledged")).to_be_hidden()
    await expect(part(page, "list")).not_to_contain_text("oven")


async def test_a_search_hides_no_trouble_takes_any_order_and_outlives_back(site, page):
    await page.goto(site.url)
    await part(page, "find").fill("onerror OVEN")
    await expect(part(page, "count")).to_contain_text(re.compile(r"3 in all, \d need.*1 matches"))
    await part(page, "rows").locator("tr").click()
    await expect(part(page, "name")).to_have_text("oven")
    await page.go_back()
    await expect(part(page, "find")).to_have_value("onerror OVEN")


async def test_the_login_box_forgets_a_password_and_says_why_it_is_there(exposed, page):
    await page.goto(exposed.url)
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Cancel").click()
    await page.click("#log-in")
    await expect(page.get_by_label("Password")).to_have_value("")

    await page.context.set_offline(True)
    await log_in(page, "vera")
    await expect(page.locator("dialog")).to_contain_text("There is no answer from pidnn")
    await page.context.set_offline(False)
    await log_in(page, "vera")
    await expect(page.locator("main")).to_contain_text("oven")
    await page.evaluate("sessionStorage.setItem('pidnn-token', 'from before a restart')")
    await expect(page.locator("dialog")).to_contain_text("pidnn was restarted")


async def test_the_record_has_pages_a_search_and_dates(site, page):
    for number in range(205):
        assert site.set("setpoint", 50 + number / 64, loop="slow")
    await page.goto(f"{site.url}/#/record")
    rows = part(page, "record").locator("tr:has(td)")
    await part(page, "search").fill("SETPOINT slow")
    await expect(rows.first).to_contain_text("53.1875")
    await expect(rows).to_have_count(200)
    await part(page, "older").click()
    await expect(rows.first).to_contain_text("50.0625")
    await expect(part(page, "older")).to_be_disabled()
    await part(page, "newer").click()
    await expect(rows).to_have_count(200)
    await part(page, "until").fill("2020-01-01")
    await expect(rows).to_have_text(["Nothing matches."])
    site.set("setpoint", 52, loop="slow")


async def test_gains_stand_beside_the_starting_ones_and_each_change_is_marked(site, page):
    await open_as(page, site, "erin", "loop/oven")
    await page.get_by_role("button", name="Reset").click()
    await expect(part(page, "gains")).to_contain_text(re.compile(r"Now(Kp [^(]+) \(.*Starting\1$"))
    await expect(part(page, "learning")).to_have_text(re.compile(r"^[A-Za-z ]+$"))
    await expect(part(page, "change")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d"))
    await until(page, f"{TREND}.data.some((it) => it.name === 'Reset')")
    await expect(part(page, "schedule")).to_contain_text("At the setpoint")
    await expect(part(page, "schedule")).not_to_contain_text("Td")

    await page.get_by_role("button", name="Autotune", exact=True).click()
    await page.get_by_role("button", name="Stop autotune").click()
    await expect(part(page, "change").locator(".attention")).to_contain_text("Autotune")
    await until(page, f"{TREND}.data.some((it) => it.name === 'Autotune')")


async def test_the_keyboard_moves_the_trend_and_keeps_its_place(site, page):
    await open_as(page, site, "erin", "loop/oven")
    await expect(page.locator(".trend .scatterlayer path").first).to_be_attached()
    await page.get_by_role("button", name="1 week").press("Tab")
    await expect(part(page, "trend")).to_be_focused()
    async with page.expect_response(re.compile(r"trend\?start=")):
        await page.keyboard.press("ArrowLeft")
    await expect(part(page, "trend-note")).to_contain_text("Held")
    await page.get_by_role("button", name="Freeze").press("Enter")
    await expect(page.get_by_role("button", name="Resume")).to_be_focused()


async def test_it_uses_the_operators_words(site, page):
    await open_as(page, site, "otto", "loop/oven")
    await page.get_by_role("button", name="Manual").click()
    await send(page, "Output", "41")
    await expect(part(page, "record")).to_contain_text("41")
    assert "manual_output" not in await page.locator("body").inner_text()
    await page.context.set_offline(True)
    await expect(part(page, "trend-note")).to_be_hidden()
    await page.context.set_offline(False)
    await page.goto(f"{site.url}/#/loop/cut")
    await expect(part(page, "mode")).to_have_text("Not in control")
    await expect(part(page, "why-not")).to_contain_text("cannot be reached")


async def test_nothing_is_off_the_screen_of_a_phone(site, require_program):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    right_edge = """Math.max(...[...document.querySelectorAll("td, button, input, .badge")]
        .map((it) => it.getBoundingClientRect().right))"""
    trip(site, "oven")
    async with new_page(require_program("chromium"), **phone) as page:
        views = {"": "cut", "alarms": "safe output", "record": "Mode", "loop/oven": "Starting"}
        for address, words in views.items():
            await page.goto(f"{site.url}/#/{address}")
            await expect(page.locator("main")).to_contain_text(words)
            assert await page.evaluate(right_edge) <= 390, address
        await until(page, f"{TREND}.layout.dragmode === false")
