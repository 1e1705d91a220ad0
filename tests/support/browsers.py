"""Fixtures that open pages in real browsers.

`visit(html)` gives Playwright's page in Chromium. `browse(html)` gives a `Tab`, and runs its test
in Chromium and again in Firefox, which Playwright cannot drive as Debian ships it.
"""

import json
import shutil
import warnings

import pytest

WIDTH, HEIGHT = 1280, 720
# Keeps what the charts write, since a canvas has no text to read back, and any script's error.
RECORDER = """
window.drawn = [];
window.errors = [];
addEventListener("error", (event) => errors.push(event.message));
{
  const write = CanvasRenderingContext2D.prototype.fillText;
  CanvasRenderingContext2D.prototype.fillText = function (label, ...rest) {
    drawn.push(label);
    write.call(this, label, ...rest);
  };
}"""
STICKING_OUT = """
[document.documentElement, ...document.querySelectorAll("section, .card, .scroll, .unit")]
  .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.outerHTML)"""
# WebDriver's codes for keys that have no character.
KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Escape": "\ue00c",
    "Space": " ",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


class Tab:
    """What a user can do in either browser. Selectors are plain CSS, and mean the first match.

    Each kind adds `evaluate(expression)`, `move(x, y)`, `click_at(x, y)`, `drag(start, end)`,
    `tap_at(x, y)`, `press(key)`, `back()` and `resize(width)`.
    """

    def of_all(self, selector, expression):
        """The expression's value for `each` element."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((each) => {expression})")

    def texts(self, selector):
        return self.of_all(selector, "each.textContent")

    def text(self, selector):
        return self.texts(selector)[0]

    def box(self, selector):
        """Its x, y, width and height in the window, once it has been scrolled into view."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        return self.evaluate(f"{element}.getBoundingClientRect().toJSON()")

    def middle(self, selector):
        box = self.box(selector)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def click(self, selector):
        self.click_at(*self.middle(selector))

    def focus(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")

    def fill(self, selector, text):
        field = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{field}.value = {json.dumps(text)}")
        self.evaluate(f"{field}.dispatchEvent(new Event('input'))")

    def sticking_out(self):
        return self.evaluate(STICKING_OUT.strip())


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page, self.evaluate, self.press = page, page.evaluate, page.keyboard.press
        self.move, self.click_at = page.mouse.move, page.mouse.click
        self.tap_at, self.back = page.touchscreen.tap, page.go_back

    def drag(self, start, end):
        self.move(*start)
        self.page.mouse.down()
        self.move(*end)
        self.page.mouse.up()

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": HEIGHT})


class FirefoxTab(Tab):
    def __init__(self, driver):
        self.driver, self.back = driver, driver.go_back

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def _pointer(self, x, y, kind="mouse"):
        actions = self.driver.actions.sequence("pointer", kind, {"pointerType": kind})
        return actions.pointer_move(round(x), round(y))

    def move(self, x, y):
        self._pointer(x, y).perform()

    def click_at(self, x, y):
        self._pointer(x, y).click().perform()

    def tap_at(self, x, y):
        self._pointer(x, y, "touch").click().perform()

    def drag(self, start, end):
        self._pointer(*start).pointer_down().pointer_move(*map(round, end)).pointer_up().perform()

    def press(self, key):
        self.driver.actions.sequence("key", "keys").send_keys(KEYS.get(key, key)).perform()

    def resize(self, width):
        frame = self.evaluate("outerHeight - innerHeight")
        self.driver.set_window_rect(width=width, height=HEIGHT + frame)


@pytest.fixture(scope="module")
def chromium_page():
    """For a module only, since Playwright keeps an event loop running in the tests' thread."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        with playwright.chromium.launch(executable_path=program, args=flags) as browser:
            page = browser.new_page(has_touch=True)
            page.set_default_timeout(20_000)
            page.add_init_script(RECORDER)
            yield page


@pytest.fixture(scope="session")
def firefox_driver(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no firefox-esr or firefox on PATH")
    folder = tmp_path_factory.mktemp("firefox")
    with warnings.catch_warnings(action="ignore"):  # Mozilla's packages use deprecated modules
        client = pytest.importorskip("marionette_driver.marionette")
        driver = client.Marionette(
            bin=program, port=0, headless=True, workspace=str(folder), gecko_log=str(folder / "log")
        )
        driver.start_session()
    yield driver
    with warnings.catch_warnings(action="ignore"):
        driver.quit()
        driver.cleanup()


@pytest.fixture
def visit(chromium_page, tmp_path):
    """Opens a page. The test fails if that, or anything done to it, logs or fetches anything."""
    page, file, trouble = chromium_page, tmp_path / "page.html", []
    listeners = {
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
        "request": lambda request: request.url == file.as_uri() or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_page(html, fragment=""):
        file.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": WIDTH, "height": HEIGHT})
        if fragment:  # or else only the fragment would change
            page.goto("about:blank")
        page.goto(file.as_uri() + fragment)
        return page

    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert trouble == []


@pytest.fixture
def _visit_in_firefox(firefox_driver, tmp_path):
    tab, opened = FirefoxTab(firefox_driver), []

    def open_page(html, fragment=""):
        if opened:
            assert tab.evaluate("errors") == []
        opened.append(file := tmp_path / f"page{len(opened)}.html")
        file.write_text(html.replace("<head>", f"<head><script>{RECORDER}</script>", 1), "utf-8")
        tab.resize(WIDTH)
        firefox_driver.navigate(file.as_uri() + fragment)
        return tab

    yield open_page
    assert not opened or tab.evaluate("errors") == []


@pytest.fixture(params=["chromium", "firefox"])
def browse(request):
    """Opens a page as a `Tab`. The test fails if a script on it fails."""
    if request.param == "firefox":
        return request.getfixturevalue("_visit_in_firefox")
    visit = request.getfixturevalue("visit")
    return lambda html, fragment="": ChromiumTab(visit(html, fragment))
