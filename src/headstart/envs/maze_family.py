"""The mazes that Headstart registers with Gymnasium."""

from typing import Any

import gymnasium as gym

ENTRY_POINT = "headstart.envs.maze:MazeEnv"
RANDOM_MAZE = "headstart/RandomMaze-v0"
MAX_STEPS = 500

MAZE_8 = """
S.#...#.
...#....
.#.#.#.#
...#.#..
#.......
...#.#.#
...#....
......#G
"""
MAZE_8_OTHER_WALLS = """
S...#.#.
.#.#....
...#.#.#
#..#....
........
.#.#..#.
...#....
.#....#G
"""
MAZE_16 = """
S.#......#......
#..............#
....#..#........
#......#.....#..
...........#....
.....#.......#..
#..............#
...#..........#.
............#..#
.....#....#.....
................
#.......#.......
..#...#.........
..#.....#.......
#..##..........#
#.#....#...#...G
"""
FAMILY: dict[str, dict[str, Any]] = {
    "Maze": {},
    "Maze8": {"drawing": MAZE_8},
    "Maze16": {"drawing": MAZE_16},
    "Maze8Goal": {"drawing": MAZE_8, "goal": (6, 7)},
    "Maze8FarGoal": {"drawing": MAZE_8, "goal": (3, 7)},
    "Maze8Walls": {"drawing": MAZE_8_OTHER_WALLS},
    "Maze8Colours": {"drawing": MAZE_8, "colours": "sand"},
    # Start and goal are swapped, so nearly every move that is right here is wrong in Maze8.
    "Maze8Misleading": {"drawing": MAZE_8, "start": (7, 7), "goal": (0, 0)},
}


def register_mazes() -> None:
    for name, arguments in FAMILY.items():
        gym.register(f"headstart/{name}-v0", ENTRY_POINT, max_episode_steps=MAX_STEPS, kwargs=arguments)
    gym.register("headstart/Rooms-v0", "headstart.envs.rooms:Rooms")
    gym.register(RANDOM_MAZE, "headstart.envs.rooms:RandomMaze")
