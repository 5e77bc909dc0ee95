"""Tests of examples/arena, in headless mode and through its window loop."""

import shutil
import sys
from itertools import pairwise

import pytest
from project_paths import EXAMPLES_DIRECTORY
from pytest import approx
from subprocesses import run_command

pygame = pytest.importorskip("pygame")

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(EXAMPLES_DIRECTORY)
    from arena import window
    from arena.actors import Hit
    from arena.boss import Boss, Rock
    from arena.enemies import Brute, Imp
    from arena.game import Game
    from arena.headless import bot, parse_script, play_game
    from arena.palette import TEAL

FRAME_DT = 1 / 60
IDLE_PLAYER = parse_script("")


def create_practice_game(seed=0):
    """Return a started game without its referee, so that no enemy waves spawn."""
    game = Game(seed)
    game.arena.remove(game.referee)
    game.fsm.send("confirm")
    return game


def spawn_enemy(game, enemy_class, distance):
    """Add an enemy `distance` to the right of the hero, run its spawn state to the end, and return it."""
    enemy = game.arena.add(enemy_class(game.hero.pos + pygame.Vector2(distance, 0)))
    play_game(game, IDLE_PLAYER, 48)
    return enemy


def deal_damage(game, fighter, damage):
    game.arena.send(fighter, Hit(damage, pygame.Vector2(1, 0), stop=0))


def filter_entries(changes, actor_type, path_suffix):
    return [
        (change.path, change.time)
        for change in changes
        if change.actor_type == actor_type and change.path.endswith(path_suffix)
    ]


def get_entry_times(changes, actor_type, path_suffix):
    return [time for _, time in filter_entries(changes, actor_type, path_suffix)]


def test_early_presses_are_buffered_until_each_cancel_window():
    changes = play_game(create_practice_game(), parse_script("0:attack 3:attack 18:attack"), 90)
    assert filter_entries(changes, "Hero", ("Windup", "Idle")) == [
        ("Combo/Jab/Windup", 0),
        ("Combo/Hook/Windup", approx(0.2)),
        ("Combo/Smash/Windup", approx(0.45)),
        ("Free/Idle", approx(1.07)),
    ]


def test_buffered_press_expires_before_a_distant_cancel_window():
    changes = play_game(create_practice_game(), parse_script("0:attack 1:attack 2:attack"), 90)
    assert [path for path, _ in filter_entries(changes, "Hero", "Windup")] == [
        "Combo/Jab/Windup",
        "Combo/Hook/Windup",
    ]


def test_late_press_restarts_combo():
    changes = play_game(create_practice_game(), parse_script("0:attack 30:attack"), 90)
    assert filter_entries(changes, "Hero", "Windup") == [
        ("Combo/Jab/Windup", 0),
        ("Combo/Jab/Windup", approx(0.5)),
    ]


def test_dodge_cancels_jab_immediately_and_smash_only_after_its_strike():
    assert get_entry_times(
        play_game(create_practice_game(), parse_script("0:attack 3:dodge"), 60), "Hero", "Dodge"
    ) == approx([0.05])
    changes = play_game(create_practice_game(), parse_script("0:attack 3:attack 18:attack 39:dodge"), 60)
    assert (
        get_entry_times(changes, "Hero", "Dodge")
        == get_entry_times(changes, "Hero", "Smash/Recover")
        == approx([0.77])
    )


def test_dodge_has_cooldown():
    changes = play_game(create_practice_game(), lambda game, frame: game.fsm.send("dodge"), 150)
    assert get_entry_times(changes, "Hero", "Dodge") == approx([0, 0.9, 1.8])


def test_attack_is_deferred_until_dodge_hold_ends():
    assert get_entry_times(
        play_game(create_practice_game(), parse_script("0:dodge 6:attack"), 30), "Hero", "Jab/Windup"
    ) == approx([0.3])


@pytest.mark.parametrize(("frames", "path", "health"), [(17, "Dodge", 100), (19, "Stagger", 90)])
def test_hero_is_invincible_during_dodge_hold(frames, path, health):
    game = create_practice_game()
    play_game(game, parse_script("0:dodge"), frames)
    deal_damage(game, game.hero, 10)
    assert (game.hero.fsm.path, game.hero.health) == (path, health)


def test_hit_stop_freezes_only_attacker_and_target():
    game = create_practice_game()
    bystander = game.arena.add(Brute(game.hero.pos - pygame.Vector2(400, 0)))
    imp = spawn_enemy(game, Imp, 70)
    play_game(game, parse_script("0:attack"), 5)
    assert (game.hero.fsm.path, imp.fsm.path, imp.health) == ("Combo/Jab/Strike", "Stagger", 22)

    before = [tuple(actor.pos) for actor in (game.hero, imp, bystander)]
    play_game(game, IDLE_PLAYER, 2)
    assert [actor.fsm.frozen for actor in (game.hero, imp, bystander)] == [True, True, False]
    assert [game.hero.pos, imp.pos] == before[:2] and bystander.pos != before[2]


def test_hit_stop_buffers_press_and_delays_cancel_window():
    game = create_practice_game()
    spawn_enemy(game, Imp, 70)
    jab, hook = get_entry_times(play_game(game, parse_script("0:attack 6:attack"), 30), "Hero", "Windup")
    assert hook - jab == approx(0.2 + 0.05)


@pytest.mark.parametrize(
    ("enemy_class", "speed", "windup", "damage"), [(Imp, 150, 0.45, 8), (Brute, 75, 0.9, 20)]
)
def test_enemy_types_share_states_with_their_own_parameters(enemy_class, speed, windup, damage):
    game = create_practice_game()
    enemy = spawn_enemy(game, enemy_class, 150)
    start = enemy.pos.x
    play_game(game, IDLE_PLAYER, 12)
    assert (enemy.fsm.path, start - enemy.pos.x) == ("Combat/Chase", approx(speed * 0.2))

    changes = play_game(game, IDLE_PLAYER, 110)
    enemy_changes = [change for change in changes if change.id == enemy.id][:3]
    assert [change.path for change in enemy_changes] == [
        f"Combat/Attack/{name}" for name in ("Windup", "Strike", "Recover")
    ]
    assert enemy_changes[1].time - enemy_changes[0].time == approx(windup)
    assert game.hero.health == 100 - damage


@pytest.mark.parametrize(
    ("enemy_class", "damage", "path"),
    [(Imp, 6, "Stagger"), (Brute, 6, "Combat/Attack/Windup"), (Brute, 16, "Stagger"), (Brute, 80, "Dying")],
)
def test_only_heavy_hit_interrupts_brute_attack(enemy_class, damage, path):
    game = create_practice_game()
    enemy = spawn_enemy(game, enemy_class, 55)
    play_game(game, IDLE_PLAYER, 5)
    assert enemy.fsm.path == "Combat/Attack/Windup"
    deal_damage(game, enemy, damage)
    assert (enemy.fsm.path, enemy.health) == (path, enemy_class.max_health - damage)


CONFIG_EDIT_PROGRAM = """
import pathlib, time
from pygame import Vector2
from arena.enemies import Imp
from arena.game import Game

game = Game()
game.fsm.send("confirm")
imp = game.arena.add(Imp(game.hero.pos + Vector2(400, 0)))
game.fsm.update(1)
file, deadline = pathlib.Path("arena/imp.toml"), time.monotonic() + 60
file.write_text(file.read_text().replace("speed = 150", "speed = 40"))
while imp.fsm.current.speed == 150 and time.monotonic() < deadline:
    game.fsm.update(0)
    time.sleep(0.01)
start = imp.pos.x
game.fsm.update(0.1)
print(imp.fsm.path, round(start - imp.pos.x, 6), round(imp.fsm.time_in(), 6))
"""


def test_live_enemy_picks_up_edited_config_file(tmp_path):
    shutil.copytree(EXAMPLES_DIRECTORY / "arena", tmp_path / "arena")
    assert run_command(sys.executable, "-c", CONFIG_EDIT_PROGRAM, cwd=tmp_path).stdout.endswith(
        "Combat/Chase 4.0 0.3\n"
    )
    assert Imp.graph.check() == Brute.graph.check() == []


def test_boss_at_half_health_finishes_attack_then_roars_invincibly():
    game = create_practice_game()
    boss = spawn_enemy(game, Boss, 400)
    deal_damage(game, boss, 179)
    play_game(game, IDLE_PLAYER, 70)
    deal_damage(game, boss, 1)
    assert boss.fsm.path == "Calm/Charge/Aim"

    changes = play_game(game, IDLE_PLAYER, 180)
    assert [change.path for change in changes if change.actor_type == "Boss"] == [
        *(f"Calm/Charge/{name}" for name in ("Rush", "Dazed", "Done")),
        "Calm/Chase",
        "Roar/Windup",
    ]
    assert game.hero.health == 80  # The charge hit the hero once.
    deal_damage(game, boss, 50)
    play_game(game, IDLE_PLAYER, 80)
    assert (boss.fsm.path, boss.health) == ("Furious/Chase", 180)


def record_boss_attacks(seed, damage):
    """Return the attacks that the boss chooses in two minutes against a stationary hero who cannot die."""
    game = create_practice_game(seed)
    game.hero.health = 10_000
    boss = spawn_enemy(game, Boss, 400)
    deal_damage(game, boss, damage)
    paths = [
        boss.fsm.path,
        *(change.path for change in play_game(game, IDLE_PLAYER, 7200) if change.actor_type == "Boss"),
    ]
    return [target.split("/")[1] for source, target in pairwise(paths) if source.endswith("Chase")]


def test_boss_attack_choice_depends_on_phase_weights_and_seed():
    calm, furious = record_boss_attacks(1, damage=0), record_boss_attacks(1, damage=200)
    assert set(calm) == {"Sweep", "Slam", "Charge"}
    assert set(furious) == {"Sweep", "Slam", "Charge", "Rockfall"}
    assert calm.count("Sweep") > calm.count("Slam") and furious.count("Sweep") < furious.count("Slam")
    assert record_boss_attacks(1, damage=0) == calm != record_boss_attacks(2, damage=0)


def test_pause_stops_time_and_preserves_cooldown_and_buffered_press():
    game = create_practice_game()
    play_game(game, parse_script("0:dodge 6:attack 12:pause 20:dodge"), 300)
    assert (game.fsm.path, game.arena.time) == ("Paused/Resume", approx(12 * FRAME_DT))
    changes = play_game(game, parse_script("0:confirm 36:dodge"), 60)
    assert filter_entries(changes, "Hero", ("Windup", "Dodge")) == [
        ("Combo/Jab/Windup", approx(0.3)),
        ("Dodge", approx(0.9)),
    ]


@pytest.mark.parametrize(
    ("presses", "screen", "restarted"),
    [
        ("1:pause", "Playing", False),
        ("1:down 2:confirm", "Playing", True),
        ("1:up 2:confirm", "Closed", False),
        ("1:down 2:down 3:down", "Paused/Resume", False),
    ],
)
def test_pause_menu_resumes_restarts_and_quits(presses, screen, restarted):
    game = create_practice_game()
    hero = game.hero
    play_game(game, parse_script(f"0:pause {presses}"), 5)
    assert (game.fsm.path, game.hero is not hero) == (screen, restarted)


def run_invincible_bot(game, frame):
    """Run `bot` at full health, so that it wins regardless of how the platform rounds `sin`."""
    game.hero.health = 100
    bot(game, frame)


def test_idle_player_loses_and_bot_wins_next_game():
    game = Game()
    play_game(game, parse_script("0:confirm"), 1800)
    assert (game.fsm.path, game.hero.health) == ("Lost", 0)

    def restart_game():
        game.fsm.send("confirm")
        return game.fsm.path, game.hero.health, game.referee.fsm.path, len(game.arena)

    assert restart_game() == ("Playing", 100, "First/Announce", 2)
    changes = play_game(game, run_invincible_bot, 5400)
    assert [len(filter_entries(changes, actor_type, "Dying")) for actor_type in ("Imp", "Brute", "Boss")] == [
        8,
        3,
        1,
    ]
    assert game.fsm.path == "Won"
    assert restart_game() == ("Playing", 100, "First/Announce", 2)


@pytest.mark.slow
def test_headless_output_depends_only_on_seed():
    def run_headless(seed, hash_seed):
        command = (
            sys.executable,
            "-W",
            "error",
            "-m",
            "arena",
            "--headless",
            "--frames=5400",
            f"--seed={seed}",
        )
        return run_command(
            *command, cwd=EXAMPLES_DIRECTORY, PYTHONHASHSEED=hash_seed, SDL_VIDEODRIVER="none"
        ).stdout

    first = run_headless(1, "1")
    assert "Calm/Chase" in first and first.splitlines()[-1].startswith(("Won after", "Lost after"))
    assert run_headless(1, "2") == first != run_headless(2, "1")


def test_readme_example_matches_output():
    readme = (EXAMPLES_DIRECTORY / "arena" / "README.md").read_text(encoding="utf-8")
    presses = "0:confirm 0:attack 3:attack"
    command = (sys.executable, "-m", "arena", "--headless", "--frames", "15", "--script", presses)
    assert (
        f'--frames 15 --script "{presses}"\n{run_command(*command, cwd=EXAMPLES_DIRECTORY).stdout}```'
        in readme
    )


def run_window_loop(monkeypatch, game, player):
    """Run the window loop on `game`. `player` is a generator that yields the events of each frame."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def post_next_events():
        for event in next(player, [pygame.Event(pygame.QUIT)]):
            pygame.event.post(event)

    monkeypatch.setattr(pygame.display, "flip", post_next_events)
    window.play_game(game)


def create_key_events(*keys):
    return [
        pygame.Event(event_type, key=key) for key in keys for event_type in (pygame.KEYDOWN, pygame.KEYUP)
    ]


def test_key_events_control_windowed_game(monkeypatch):
    game, observed_paths = Game(), []
    start = game.hero.pos.copy()

    def generate_events():
        for events in (
            create_key_events(pygame.K_RETURN, pygame.K_F1),
            [pygame.Event(pygame.KEYDOWN, key=pygame.K_a)],
            [pygame.Event(pygame.KEYUP, key=pygame.K_a)],
            create_key_events(pygame.K_j),
            create_key_events(pygame.K_SPACE),
            create_key_events(pygame.K_ESCAPE, pygame.K_UP),
            create_key_events(pygame.K_RETURN),
        ):
            yield events
            observed_paths.append((game.fsm.path, game.hero.fsm.path))

    run_window_loop(monkeypatch, game, generate_events())
    assert observed_paths == [
        ("Playing", "Free/Idle"),
        ("Playing", "Free/Run"),
        ("Playing", "Free/Idle"),
        ("Playing", "Combo/Jab/Windup"),
        ("Playing", "Dodge"),
        ("Paused/Quit", "Dodge"),
        ("Closed", "Dodge"),
    ]
    assert game.hero.pos.x < start.x and game.hero.pos.y == start.y


@pytest.mark.slow
def test_window_draws_every_state_of_win_and_loss(monkeypatch):
    game, drawn = Game(1), set()

    def generate_events():
        for controller, final_path in ((run_invincible_bot, "Won"), (IDLE_PLAYER, "Lost")):
            game.fsm.send("confirm")
            # These positions force a charge, a swing and a rock, regardless of randomness and real time.
            for enemy_class, distance in ((Boss, 400), (Brute, -80), (Rock, 200)):
                game.arena.add(enemy_class(game.hero.pos + pygame.Vector2(distance, 0)))
            for frame in range(7200):
                controller(game, frame)
                game.fsm.update(FRAME_DT)
                visible_states = {type(actor).__name__ + actor.fsm.current.name for actor in game.arena}
                if new_states := {game.fsm.path, *visible_states} - drawn:
                    drawn.update(new_states)
                    yield []
            assert game.fsm.path == final_path
        assert pygame.display.get_surface().get_at((40, 22)) != TEAL  # The hero's health bar is empty.

    run_window_loop(monkeypatch, game, generate_events())
    assert {"Won", "Lost", "HeroDying", "BossAim", "BossRush", "RockWindup", "BruteStrike"} <= drawn
