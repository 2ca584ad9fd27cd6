"""Drives an installed Firefox through WebDriver BiDi, since Playwright needs a build of its own."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

TIMEOUT = 120  # seconds
# It runs in the browser's own window, and hands the page a file as a drag from the desktop does.
DRAG = """(type, path) => {
    const service = Cc["@mozilla.org/widget/dragservice;1"].getService(Ci.nsIDragService);
    if (type === "dragenter") {
        service.startDragSessionForTests(window, service.DRAGDROP_ACTION_COPY);
        const files = (service.getCurrentSession(window).dataTransfer = new DataTransfer());
        const file = Cc["@mozilla.org/file/local;1"].createInstance(Ci.nsIFile);
        file.initWithPath(path);
        files.mozSetDataAt("application/x-moz-file", file, 0);
        files.effectAllowed = "copy";
    }
    const [session, browser] = [service.getCurrentSession(window), gBrowser.selectedBrowser];
    if (type === "end") return session?.endDragSession(true);
    session.dragAction = service.DRAGDROP_ACTION_COPY;
    const { x, y } = browser.getBoundingClientRect();
    const place = [mozInnerScreenX + x + 400, mozInnerScreenY + y + 300, x + 400, y + 300];
    const [event, keys] = [document.createEvent("DragEvent"), Array(4).fill(false)];
    const { dataTransfer } = session;
    event.initDragEvent(type, true, true, window, 0, ...place, ...keys, 0, null, dataTransfer);
    windowUtils.dispatchDOMEventViaPresShellForTesting(browser, event);
}"""


@contextmanager
def firefox_tab(firefox, xvfb, profile):
    """Start Firefox on a virtual screen, since without one it cannot drag, and yield its tab."""
    with _running([xvfb, "-displayfd", "1", "-nolisten", "tcp"]) as screen:
        display = {"DISPLAY": f":{screen.stdout.readline().strip()}", "MOZ_ENABLE_WAYLAND": "0"}
        options = ["--remote-debugging-port", "0", "--remote-allow-system-access"]
        with _running([firefox, "--no-remote", "--profile", profile, *options], display) as browser:
            line = next(line for line in browser.stderr if "BiDi listening" in line)
            address = f"{line.split()[-1]}/session"
            with connect(address, proxy=None, open_timeout=TIMEOUT, ping_interval=None) as socket:
                yield Tab(socket)


@contextmanager
def _running(command, variables=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | (variables or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self._prompts = socket, count(), []
        leave_prompts = {"unhandledPromptBehavior": {"beforeUnload": "ignore"}}
        self._call("session.new", capabilities={"alwaysMatch": leave_prompts})
        self._call("session.subscribe", events=["browsingContext.userPromptOpened"])
        self._context = self._call("browsingContext.getTree")["contexts"][0]["context"]
        windows = self._call("browsingContext.getTree", **{"moz:scope": "chrome"})
        self._window = windows["contexts"][0]["context"]

    def open(self, address):
        self._call("browsingContext.navigate", context=self._context, url=address, wait="complete")

    def run(self, function, *texts, context=None):
        """Call a JavaScript function on some strings, and return its result, if that is simple."""
        answer = self._call(
            "script.callFunction",
            functionDeclaration=function,
            arguments=[{"type": "string", "value": str(text)} for text in texts],
            target={"context": context or self._context},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.run("(selector) => document.querySelector(selector)?.innerText", selector) or ""

    def wait_for_text(self, selector, words):
        _wait(lambda: words in self.text(selector))

    def drop(self, path):
        """Drop a file or folder on the page."""

        def is_accepted():
            self.run(DRAG, "dragover", context=self._window)
            return self.run("() => document.body.matches('.dropping')")

        self.run(DRAG, "dragenter", path, context=self._window)
        _wait(is_accepted)
        self.run(DRAG, "drop", context=self._window)
        _wait(lambda: self.run("() => !document.body.matches('.dropping')"))
        self.run(DRAG, "end", context=self._window)

    def press(self, *keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self._call("input.performActions", context=self._context, actions=[keyboard])

    def reload_and_answer(self, *, leave):
        """Reload the page, answer the prompt that this must bring, and return its type."""
        self.run("() => { setTimeout(() => location.reload()); }")
        while not self._prompts:
            self._receive()
        self._call("browsingContext.handleUserPrompt", context=self._context, accept=leave)
        return self._prompts.pop()

    def _call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := self._receive()).get("id") != number:
            pass
        assert message["type"] == "success", message
        return message["result"]

    def _receive(self):
        message = json.loads(self._socket.recv(TIMEOUT))
        if message["type"] == "event":
            self._prompts.append(message["params"]["type"])
        return message


def _wait(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "The page never came to that state."
        time.sleep(0.05)
