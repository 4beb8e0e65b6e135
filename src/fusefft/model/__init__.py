"""What is asked for, what hardware offers, and the operations and passes in between."""
