"""Every command and flag is a promise. To add one, add its line to flags.txt."""

from pathlib import Path

from fusefft.cli.main import parser


def flags():
    (commands,) = parser()._subparsers._group_actions
    return sorted(
        " ".join([name, *(action.option_strings or [action.dest])])
        for name, command in commands.choices.items()
        for action in command._actions
        if action.dest != "help"
    )


def test_the_flags_are_those_that_were_released():
    assert flags() == Path(__file__).with_name("flags.txt").read_text().splitlines()
