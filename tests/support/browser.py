"""Opens files in headless Chromium, which is driven over a pipe and can reach no network."""

import base64
import json
import os
import re
import select
import shutil

import pytest

from harness import COLLECTOR, TIMEOUT_S, run, start

OPTIONS = [
    "--headless",
    "--remote-debugging-pipe",
    # The sandbox refuses to start as root, or without user namespaces.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def need_chromium():
    found = filter(None, map(shutil.which, ["chromium", "google-chrome"]))
    # A snap has a /tmp of its own, so it cannot open the tests' files.
    usable = [path for path in found if not path.startswith("/snap/")]
    return usable[0] if usable else pytest.skip("chromium is not installed, or only as a snap")


class Browser:
    """One tab. `problems` and `requests` are those of the page that was opened last."""

    def __init__(self, profile):
        # Chromium takes commands on descriptor 3, and answers on 4.
        wiring = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        command = [*wiring, need_chromium(), *OPTIONS, f"--user-data-dir={profile}", "about:blank"]
        no_desktop = {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ("SYSTEM", "SESSION")}
        self.process = start(command, env=no_desktop, stderr=None)
        self.unread, self.last_id, self.session, self.events = b"", 0, {}, []

    def __enter__(self):
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        # It ends, with its children, when its pipe closes.
        self.process.stdin.close()
        try:
            self.process.wait(TIMEOUT_S)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT_S)[0], "Chromium is silent"
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            assert data, "Chromium has ended"
            self.unread += data
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def _seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def call(self, method, **params):
        self.last_id += 1
        command = {"id": self.last_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command) + "\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self.last_id:
            pass
        assert "result" in message, message
        return message["result"]

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, path, width=1200, scheme="light"):
        self.resize(width)
        self.prefer(scheme)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()
        assert not self.problems, json.dumps(self.problems)

    def resize(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    @property
    def problems(self):
        """Exceptions, and whatever reached the console, such as a breach of the page's policy."""
        return self._seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    @property
    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    def each(self, selector, expression):
        """The expression's value for each element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def rows(self, selector):
        return self.each(f"{selector} tbody tr", "[...e.cells].map((cell) => cell.textContent)")

    def box(self, selector):
        """Of the first match, once it has been scrolled into view."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        return self.evaluate(f"{element}.getBoundingClientRect().toJSON()")

    def tooltip_at(self, x, y):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return self.texts("#tooltip:not([hidden]) div")

    def screenshot(self, path, height=None):
        """Of the top of the page, or else all of it."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = size | {"height": height or size["height"], "scale": 1}
        image = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(image["data"]))


EMBEDDED = re.compile(r'(?<=type="application/json">).*?(?=</script>)', re.DOTALL)


def page_of(source):
    page = source.with_suffix(".html")
    run([COLLECTOR, "report", source, "--format", "html", "--out", page])
    return page


def report_in(page):
    return json.loads(EMBEDDED.search(page.read_text())[0])
