"""Play the arena in a window, or run it headless."""

import argparse

from arena import headless, window
from arena.game import Game

parser = argparse.ArgumentParser(prog="python -m arena", description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="the seed of every random choice")
parser.add_argument("--headless", action="store_true", help="open no window, and print each transition")
parser.add_argument("--frames", type=int, default=7200, help="when headless: the frame count, at 60 Hz")
parser.add_argument(
    "--script",
    type=headless.parse_script,
    default=headless.bot,
    help='when headless: key presses that replace the bot, as in "0:confirm 10:attack 15:dodge"',
)
args = parser.parse_args()

game = Game(args.seed)
if args.headless:
    for change in headless.play_game(game, args.script, args.frames):
        print(change)
    print(f"{game.fsm.path} after {game.arena.time:.2f} s, with {game.hero.health} health")
else:
    window.play_game(game)
