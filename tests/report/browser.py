"""Headless Chromium, for the tests of any page."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest

DESKTOP = {"viewport": {"width": 1200, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
_PAINTED = """(plot, x) => {
  const { xaxis, yaxis } = plot._fullLayout;
  const points = Array.from({ length: yaxis._length }, (_, y) => new DOMPoint(xaxis.d2p(x), y));
  const over = (selector, test) => [...plot.querySelectorAll(`.scatterlayer ${selector}`)]
    .some((path) => points.some((point) => path[test](point)));
  return over(".js-fill", "isPointInFill") || over(".js-line", "isPointInStroke");
}"""


@contextmanager
def chromium():
    path = shutil.which("chromium") or pytest.skip("Debian's chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as one:
        yield one


@contextmanager
def open_page(url, browser=None, device=DESKTOP):
    """Fails if the page throws, opens a dialog or asks for anything elsewhere."""
    faults = []
    with ExitStack() as stack:
        browser = browser or stack.enter_context(chromium())
        page = stack.enter_context(browser.new_page(**device))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        page.set_default_timeout(120_000)
        page.goto(url)
        yield page
    assert faults == []


class Plot:
    """The `nth` plot with this title, as plotly has drawn it."""

    def __init__(self, page, title, nth=0):
        caption = page.locator("figcaption").get_by_text(title, exact=True)
        self.page, self.element = (
            page,
            page.locator("figure", has=caption).nth(nth).locator(".plot"),
        )

    def range(self, axis):
        return self.element.evaluate(f"(plot) => plot._fullLayout.{axis}axis.range")

    def trace(self, name):
        traces = self.element.evaluate("(plot) => plot.data")
        return [trace for trace in traces if trace.get("name") == name][-1]

    def texts(self, selector):
        return self.element.locator(selector).all_text_contents()

    def is_painted(self, x):
        """Whether any line or shading stands over this value of x."""
        return self.element.evaluate(_PAINTED, x)

    def point(self, across, down=0.5):
        self.element.scroll_into_view_if_needed()
        box = self.element.locator(".nsewdrag").bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def zoom(self, start, end):
        """Drag between two shares of its width."""
        self.page.mouse.move(*self.point(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.point(end), steps=2)
        self.page.mouse.up()
        self.page.wait_for_selector(".way-back")

    def swipe(self, start, end):
        """With a finger, between two (across, down) shares."""
        (x0, y0), (x1, y1) = self.point(*start), self.point(*end)
        path = [[{"x": x0 + (x1 - x0) * i / 5, "y": y0 + (y1 - y0) * i / 5}] for i in range(6)]
        touch = self.page.context.new_cdp_session(self.page)
        for kind, points in zip(["Start", *["Move"] * 5, "End"], [*path, []], strict=True):
            # The finger rests before it lifts. After a fling, Chromium would swallow the next tap.
            self.page.wait_for_timeout(0 if points else 200)
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
