"""From a user's call to a running executable.

A call goes through `dispatch`, which looks for a `shortcut` or a `replay` left by an earlier call.
Failing that it goes the `long_way`: `arrays` describes the operands, `settling` and `specification`
decide what the arguments mean, `preparing` makes the problems and has them built, and `running`
allocates and launches. Importing the package loads none of the long way.
"""
