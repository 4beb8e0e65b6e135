"""Defines what is asked for, what hardware offers, and the operations and passes between."""
