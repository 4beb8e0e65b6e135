"""Every command and flag is a promise. To add one, add its line to flags.txt."""

from pathlib import Path

from fusefft.cli.main import parser


def flags():
    root = parser()
    (commands,) = root._subparsers._group_actions
    return sorted(
        " ".join([name, *(action.option_strings or [action.dest])])
        for name, command in {"fusefft": root, **commands.choices}.items()
        for action in command._actions
        if action.dest not in ("help", "command")
    )


def test_the_flags_are_those_that_were_released():
    assert flags() == Path(__file__).with_name("flags.txt").read_text().splitlines()
