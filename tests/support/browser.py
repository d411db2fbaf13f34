"""Drives the console in headless Chromium, which can resolve no host but loopback.

A `BrowserSession` finds fields, buttons and links by their visible labels, as a person would.
"""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
expect.set_options(timeout=60_000)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as tool, tool.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


class BrowserSession:
    """One person's browser, with cookies of its own.

    `problems` collects what no page should cause: a script error, an alert, or a load that the
    content security policy blocked.
    """

    def __init__(self, browser, server, **options):
        self.root = f"{server.origin}/console"
        self.problems = []
        self.page = browser.new_context(viewport={"width": 1280, "height": 800}, **options).new_page()
        self.page.on("pageerror", lambda error: self.problems.append(error))
        self.page.on("dialog", self._answer)
        self.page.on("console", self._note_blocked_load)

    def _note_blocked_load(self, line):
        if "Content Security" in line.text:
            self.problems.append(line.text)

    def _answer(self, dialog):
        if dialog.type != "confirm":
            self.problems.append(dialog.message)
        dialog.accept()

    def open(self, path=""):
        return self.page.goto(self.root + path)

    def sign_in(self, credential, path=""):
        self.open(path)
        client_id, secret = credential.split(":")
        self.fill({"Client id": client_id, "Client secret": secret})
        self.press("Sign in")
        expect(self.page.get_by_role("button", name="Sign out")).to_be_visible()
        return self

    def field(self, label):
        return self.page.get_by_label(label).filter(visible=True).first

    def fill(self, fields):
        for label, value in fields.items():
            field = self.field(label)
            is_list = field.evaluate("field => field.tagName") == "SELECT"
            if is_list:
                field.select_option(value)
            else:
                field.fill(value)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def follow(self, *names):
        for name in names:
            self.page.get_by_role("link", name=name, exact=True).last.click()

    def sees(self, *texts):
        for text in texts:
            expect(self.page.locator("main")).to_contain_text(text)

    def text(self):
        return self.page.locator("main").inner_text()
