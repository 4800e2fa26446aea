"""Driving the page in a browser, and a server that costs no process."""

import threading

from playwright.sync_api import expect
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Response

from narw_tf.review.review import Review
from narw_tf.review.serving import Site

C, R, U, OPEN = "confirmed", "rejected", "unsure", "unreviewed"

expect.set_options(timeout=30_000)


class Killed(BaseException):
    """Ends a request wherever it is, past every handler."""


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Server:
    """A review in this process. `with` gives its address.

    Once it is killed it answers nothing that a page can read, and has lost all that was in memory.
    """

    def __init__(self, folder, port=0, reviewer="ann"):
        self.folder, self.reviewer, self._lock = folder, reviewer, threading.RLock()
        self.restart()
        self._server = make_server("127.0.0.1", port, self._answer, True, request_handler=_Quiet)
        self.address = f"http://127.0.0.1:{self._server.port}/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self.address

    def __exit__(self, *_):
        self.kill()
        self._server.shutdown()
        self._server.server_close()

    def restart(self):
        with self._lock:
            self.review = Review(self.folder, self.reviewer)
            self.site = Site(self.review)
            self.app = self.site.app

    def kill(self):
        with self._lock:
            self.app = None
            self.site.close()

    def _answer(self, environ, start_response):
        response = Response(status=502)
        with self._lock:
            try:
                if self.app:
                    response = Response.from_app(self.app, environ, buffered=True)
            except Killed:
                self.kill()
        return response(environ, start_response)


def at_rest(page):
    expect(page.locator("body[aria-busy=false] #saved")).to_have_text("Saved")
    expect(page.locator("#grid[aria-busy=false] .tile").first).to_be_visible()
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    at_rest(page)


def tiles(page, name="verdict"):
    script = "(all, name) => all.map(tile => tile.dataset[name])"
    return page.locator(".tile").evaluate_all(script, name)


def selected(page):
    return page.locator(".tile[aria-current=true]")


def click(page, index, name):
    page.locator(".tile").nth(index).get_by_label(name).click()
