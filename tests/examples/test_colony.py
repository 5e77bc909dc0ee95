"""examples/colony.py runs, is deterministic, and resumes exactly from a save."""

import runpy
import sys
from types import SimpleNamespace

import pytest
from project_paths import EXAMPLES_DIRECTORY
from subprocesses import run_command

pytestmark = pytest.mark.slow

pygame = pytest.importorskip("pygame")
pytest.importorskip("numba")

SCRIPT = EXAMPLES_DIRECTORY / "colony.py"


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT), run_name="colony"))


@pytest.fixture
def game(example, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    yield example.Game(example.Colony.create(1), tmp_path / "colony.npz")
    pygame.quit()


def run_frames(colony, frame_count):
    for _ in range(frame_count):
        colony.update(1 / 60)
    return colony


def press_keys(game, *keys):
    for key in keys:
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
    game.run_frame()


def test_subprocess_reproduces_headless_run_and_resumes_from_save(example, tmp_path):
    colony, path = run_frames(example.Colony.create(7), 60), tmp_path / "colony.npz"
    colony.save(path)
    program = f"""
import pathlib, runpy
example = runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
colony = example["Colony"].load(pathlib.Path({str(path)!r}))
for _ in range(40):
    colony.update(1 / 60)
print(colony.format_summary())
"""
    arguments = "--headless", "--frames", "60", "--seed", "7"
    output = run_command(sys.executable, "-W", "error", "-c", program, *arguments, PYTHONHASHSEED="5").stdout
    assert len(colony.ants) >= 250_000
    assert colony.format_summary() != run_frames(example.Colony.create(8), 60).format_summary()
    assert output.splitlines()[-2:] == [colony.format_summary(), run_frames(colony, 40).format_summary()]


def test_windowed_game_runs_from_command_line(example, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(sys, "argv", ["colony.py", "--frames", "3"])
    example.main()
    pixels = pygame.surfarray.array2d(pygame.display.get_surface()) & 0xFFFFFF
    pygame.quit()
    assert (pixels == example.COLOURS[example.Carry]).sum() > 10_000


def test_ants_enter_every_job_state_and_continuously_spawn_and_die(example):
    colony, observed_jobs = run_frames(example.Colony.create(1), 60), set()
    for _ in range(9):
        hatched, died = colony.hatched, colony.hatched - len(colony.ants)
        run_frames(colony, 60)
        assert colony.hatched > hatched
        assert colony.hatched - len(colony.ants) > died
        assert len(colony.ants) == colony.count(example.Alive) >= 250_000
        observed_jobs |= {
            job for job in [*example.COLOURS, example.Patrol, example.Charge] if colony.count(job)
        }
    assert observed_jobs == {*example.COLOURS, example.Patrol, example.Charge}
    assert min(beetle.id for beetle in colony.beetles) > 5, "the first beetle should have been killed"


def test_quick_load_reproduces_pixels_after_quick_save(example, game):
    def run_and_capture():
        run_frames(game.colony, 30)
        game.update_time, game.notice = 0.0, ""
        game.fsm.current.draw(game)
        return game.colony.format_summary(), pygame.image.tobytes(game.canvas, "RGB")

    run_frames(game.colony, 320)
    assert all(game.colony.count(job) for job in example.COLOURS)
    press_keys(game, pygame.K_F5)
    first = run_and_capture()
    press_keys(game, pygame.K_F9)
    assert game.colony.frame == 321
    assert run_and_capture() == first


@pytest.mark.parametrize("content", [None, b"not a save"], ids=["missing", "damaged"])
def test_failed_load_leaves_game_running(game, content):
    if content:
        game.save_file.write_bytes(content)
    colony = game.colony
    press_keys(game, pygame.K_F9)
    assert game.colony is colony
    assert game.notice.startswith("Could not load")


def test_pause_menu_freezes_colony_saves_and_quits(game):
    press_keys(game, pygame.K_ESCAPE)
    press_keys(game, pygame.K_DOWN)
    assert (game.fsm.current.name, game.colony.frame) == ("Paused", 0)
    press_keys(game, pygame.K_RETURN)
    assert (game.fsm.current.name, game.colony.frame) == ("Playing", 1)
    assert game.save_file.exists()
    press_keys(game, pygame.K_ESCAPE, pygame.K_UP, pygame.K_RETURN)
    assert not game.fsm.running


def test_mouse_clicks_add_food_and_beetles(game):
    for button, pos in (pygame.BUTTON_LEFT, (100, 600)), (pygame.BUTTON_RIGHT, (900, 50)):
        pygame.event.post(pygame.event.Event(pygame.MOUSEBUTTONDOWN, button=button, pos=pos))
    game.run_frame()
    assert 100 + 600j in game.colony.patches
    assert game.colony.beetles[-1].pos == pytest.approx(900 + 50j, abs=1)
