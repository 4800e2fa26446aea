from urllib.parse import urlsplit

import pytest

from tests.review.folders import (
    FIRST,
    SECOND,
    THIRD,
    detection,
    update,
    write_folder,
    write_tones,
)
from tests.review.pages import at_rest

# The page's pauses and retries need not take their real time. Its patience stays as it is.
HURRY = "{ const wait = setTimeout; setTimeout = (f, ms = 0) => wait(f, ms > 2000 ? ms : ms / 5); }"


@pytest.fixture(scope="module")
def context(browser):
    with browser.new_context(has_touch=True) as context:
        yield context


@pytest.fixture
def open_tab(context):
    errors, hosts = [], set()

    def open_tab(address, size=(1280, 720), *, waits=True):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.add_init_script(f"localStorage.clear(); {HURRY}")
        page.goto(address)
        return at_rest(page) if waits else page

    yield open_tab
    for page in context.pages:
        page.close()
    assert not errors
    assert hosts == {"127.0.0.1"}


@pytest.fixture
def three_days(tmp_path):
    """Detections at 0, 3, 6... s, from the best down: 14 on the first day, and 2 on two more."""
    names = [FIRST] * 14 + [SECOND] * 2 + [THIRD] * 2
    for seed, name in enumerate(dict.fromkeys(names)):
        write_tones(tmp_path / "audio" / name, rate_hz=1000, seed=seed)
    folder = write_folder(tmp_path, [detection(n, 3 * i, 1 - i / 100) for i, n in enumerate(names)])
    update(folder, min_effort_hours=0)
    return folder
