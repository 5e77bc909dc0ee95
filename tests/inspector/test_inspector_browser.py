"""End-to-end tests of the inspector's page in Chromium."""

import gc
import os
import shutil
import subprocess
import sys
import time

import pytest
from profiler_helpers import EDGE_CASE_NAMES
from project_paths import EXAMPLES_DIRECTORY

from fsmcore import Entity, Graph, Inspector, World

pytest.importorskip("pygraphviz")
pytest.importorskip("tornado")
webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver"),
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1400,900"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    environment = os.environ | {"LD_PRELOAD": ""}  # Chromium cannot start with the sanitizer runtime loaded.
    service = webdriver.ChromeService(shutil.which("chromedriver"), env=environment)
    with webdriver.Chrome(options, service) as chromium:
        yield chromium


def get_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
    return browser.execute_script(script, selector)


def click(browser, selector):
    browser.find_element("css selector", selector).click()


def wait_until(condition, on_poll=lambda: None):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        on_poll()
        time.sleep(0.02)


def test_page_shows_pauses_and_steps_arena_example(browser, tmp_path, monkeypatch):
    pytest.importorskip("pygame")
    script_path = tmp_path / "bot.py"
    script_path.write_text(
        "import time\nfrom arena import game, headless\nplay = game.Game(0)\n"
        "for frame in range(9000):\n"
        "    headless.bot(play, frame); play.hero.health = 99; play.fsm.update(1 / 60); time.sleep(1 / 60)\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(EXAMPLES_DIRECTORY), *sys.path]))
    command = [sys.executable, "-m", "fsmcore", "inspect", str(script_path)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            browser.get(process.stderr.readline().split()[-1])
            wait_until(lambda: "Hero" in get_texts(browser, "#entities td"))
            click(browser, "#entities tr")
            wait_until(lambda: get_texts(browser, ".box.active") and get_texts(browser, "#steps tr"))
            wait_until(lambda: get_texts(browser, ".edge.lit"))
            assert get_texts(browser, "#name") == ["Hero 0"] and "health" in get_texts(browser, "#fields td")

            click(browser, "#pause-at option[value*='Jab']")
            wait_until(lambda: get_texts(browser, "#pause") == ["Resume"])
            wait_until(lambda: "Jab" in "".join(get_texts(browser, "#active td")))

            def get_frame_number():
                return int(get_texts(browser, "#clock")[0].split()[1].replace(",", ""))

            before = get_frame_number()
            click(browser, "#step")
            wait_until(lambda: get_frame_number() != before)
            assert get_frame_number() == before + 1
            for width in (1400, 700):
                browser.set_window_size(width, 900)
                assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
            page_url, first_window = browser.current_url, browser.current_window_handle
            browser.switch_to.new_window()
            browser.get(page_url)
            wait_until(lambda: get_texts(browser, "#pause") == ["Resume"])
            browser.find_element("xpath", "//option[starts-with(., 'Lone machines')]").click()
            wait_until(lambda: "Game" in get_texts(browser, "#entities td"))
            browser.close()
            browser.switch_to.window(first_window)
            click(browser, "#pause")
            wait_until(lambda: get_frame_number() > before + 5)
            assert browser.get_log("browser") == []
        finally:
            process.kill()
    wait_until(lambda: get_texts(browser, "#status") == ["The game has ended"])


def test_application_strings_are_rendered_as_text(browser):
    names = [name.replace("/", "|") for name in EDGE_CASE_NAMES]
    graph, world = Graph(EDGE_CASE_NAMES[0], names), World()
    for name, kind in zip(names, EDGE_CASE_NAMES, strict=True):
        graph.on(names[0], kind, name)
    entity = world.add(type(EDGE_CASE_NAMES[1], (Entity,), {})(graph=graph))
    entity.motto = EDGE_CASE_NAMES[0]
    with Inspector(world) as inspector:
        browser.get(inspector.url)
        wait_until(lambda: get_texts(browser, "#entities tr"), lambda: world.update(0.01))
        click(browser, "#entities tr")
        wait_until(
            lambda: get_texts(browser, "#fields td") and get_texts(browser, ".box"),
            lambda: world.update(0.01),
        )
    assert get_texts(browser, ".box > text") == names
    assert get_texts(browser, "#name") == [f"{EDGE_CASE_NAMES[1]} 0"]
    assert get_texts(browser, "#fields td") == ["motto", repr(EDGE_CASE_NAMES[0])]
    assert get_texts(browser, "body script, body img, body b, body a") == []


@pytest.mark.own_thread
def test_page_switches_to_newly_active_world(browser):
    gc.collect()
    old_world, new_world = World(), World()
    for world, name in ((old_world, "Knight"), (new_world, "Wizard")):
        world.add(type(name, (Entity,), {})(graph=Graph("hero", ["Idle"])))
    with Inspector() as inspector:
        browser.get(inspector.url)
        wait_until(lambda: "Knight" in get_texts(browser, "#entities td"), lambda: old_world.update(0.01))
        wait_until(lambda: old_world.frame > 30, lambda: old_world.update(0.01))
        wait_until(lambda: "Wizard" in get_texts(browser, "#entities td"), lambda: new_world.update(0.01))
        browser.find_element("xpath", "//option[contains(., '(idle)')]").click()
        wait_until(lambda: "Knight" in get_texts(browser, "#entities td"), lambda: new_world.update(0.01))
        assert get_texts(browser, "#status") == ["The game is not updating this world"]
