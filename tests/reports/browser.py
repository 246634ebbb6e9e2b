"""Drives headless Chromium through its DevTools pipe. As a script: PAGE.html PICTURE.png."""

import base64
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
_KEY_CODES = {"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39}
_TIMEOUT = 60


class NoSandbox(Exception):
    """This user may not make the namespaces that Chromium needs, and its helper is missing."""


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._calls, self._tab = process, b"", 0, {}
        self._events = []
        target = self._call("Target.createTarget", url="about:blank")
        self._tab = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self._call(f"{domain}.enable")

    def open(self, path, *, width=1100, height=800, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", media="", features=features)
        self._events.clear()
        self._call("Page.navigate", url=Path(path).resolve().as_uri())
        self._wait_for_page()

    def leave_and_come_back(self):
        self._events.clear()
        self._call("Page.navigate", url="about:blank")
        self._wait_for_page()
        history = self._call("Page.getNavigationHistory")
        self._events.clear()
        entry = history["entries"][history["currentIndex"] - 1]
        self._call("Page.navigateToHistoryEntry", entryId=entry["id"])
        self._wait_for_page()

    def download(self, selector, directory):
        """Presses a button, and returns the bytes of the file that it saves."""
        options = {"downloadPath": str(directory), "eventsEnabled": True}
        self._call("Browser.setDownloadBehavior", behavior="allowAndName", **options)
        before = len(self._seen("Browser.downloadProgress"))
        self.focus(selector)
        self.press("Enter")
        while True:
            for event in self._seen("Browser.downloadProgress")[before:]:
                if event["state"] == "completed":
                    return (directory / event["guid"]).read_bytes()
            self._events.append(self._receive())

    def lay_out_for_paper(self, width):
        self._call("Emulation.setEmulatedMedia", media="print")
        self.evaluate(f"document.body.style.width = '{width}px'")

    def box(self, selector):
        node = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{node}.getBoundingClientRect().toJSON()")

    def _wait_for_page(self):
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._receive())
        self.settle()

    def settle(self):
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self._call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        nodes = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{nodes}].map(node => node.textContent.trim())")

    def focus(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")

    def press(self, *keys):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
            text = "\r" if key == "Enter" else ""
            self._call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self._call("Input.dispatchKeyEvent", type="keyUp", **event)
        self.settle()

    def type(self, text):
        self._call("Input.insertText", text=text)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))

    @property
    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    @property
    def errors(self):
        """Exceptions, and whatever the content security policy refused."""
        return self._seen("Runtime.exceptionThrown") + self._seen("Log.entryAdded")

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._calls:
            self._events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], _TIMEOUT)[0], "Chromium does not answer"
            chunk = os.read(pipe.fileno(), 1 << 20)
            assert chunk, "Chromium has exited"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def open_browser():
    # Chromium wants its pipe on descriptors 3 and 4, and its sandbox does not run as root.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", CHROMIUM]
    command += ["--headless", "--remote-debugging-pipe", "--disable-gpu", "--hide-scrollbars"]
    command += ["--disable-features=BackForwardCache"]
    command += ["--disable-background-networking"] + ["--no-sandbox"] * (os.geteuid() == 0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stderr=log, **pipes) as process,
    ):
        try:
            yield _connect(process, log)
        finally:
            process.terminate()


def _connect(process, log):
    try:
        return Browser(process)
    except AssertionError as error:
        log.seek(0)
        complaint = log.read().decode(errors="replace")
        if "No usable sandbox" in complaint:
            raise NoSandbox from error
        error.add_note(complaint)
        raise


if __name__ == "__main__":
    with open_browser() as browser:
        browser.open(sys.argv[1], width=1000, height=800)
        browser.screenshot(sys.argv[2])
