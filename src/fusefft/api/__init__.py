"""From a user's call to a running executable.

A call goes through `dispatch`, which looks for a `shortcut` left by an earlier call. Failing that:
`arrays` describes the operands, `settling` and `outline` decide what the arguments mean,
`preparing` makes the problems and has them built, and `running` allocates and launches.
"""
