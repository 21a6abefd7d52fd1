"""Drives a headless Chromium through the DevTools protocol, over a pipe."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


class Browser:
    def __init__(self, requests, replies):
        self.requests, self.replies = requests, replies
        self.unread, self.sent, self.session, self.events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        size = {"width": 1200, "height": 4000, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], 120)[0], "the browser does not answer"
            more = os.read(self.replies, 1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        # The script's errors, and complaints about shapes or about a fetch.
        assert message.get("method") != "Runtime.exceptionThrown", message
        assert message.get("params", {}).get("entry", {}).get("level") != "error", message
        self.events.append(message.get("method"))
        return message

    def call(self, method, **params):
        self.sent += 1
        request = {"id": self.sent, "method": method, "params": params} | self.session
        os.write(self.requests, json.dumps(request).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path="page.html"):
        self.events.clear()
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while "Page.loadEventFired" not in self.events:
            self.receive()
        return self

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """The expression's value for each element `e` that the selector finds."""
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map(e => ({expression}))")

    def box(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")[0]

    def mouse(self, action, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=f"mouse{action}", x=x, y=y, **more)

    def drag(self, start, end, clicks=1):
        self.mouse("Pressed", *start, button="left", clickCount=clicks)
        self.mouse("Moved", *end, button="left")
        self.mouse("Released", *end, button="left", clickCount=clicks)

    def click(self, selector, across=0.5, clicks=1):
        box = self.box(selector)
        point = (box["x"] + across * box["width"], box["y"] + box["height"] / 2)
        self.drag(point, point, clicks)

    def choose(self, label, index):
        change = f"e.selectedIndex = {index}, e.dispatchEvent(new Event('change'))"
        assert self.each(f"select[aria-label='{label}']", change)


@contextmanager
def chromium(profile):
    if not shutil.which("chromium"):
        pytest.skip("chromium is missing")
    (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
    flags = ["--headless", "--no-sandbox", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    words = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", "chromium", *flags, *offline]
    streams = {"stdin": its_input, "stdout": its_output, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, **streams) as process:
        os.close(its_input)
        os.close(its_output)
        try:
            yield Browser(requests, replies)
        finally:
            process.terminate()
            os.close(requests)
            os.close(replies)
