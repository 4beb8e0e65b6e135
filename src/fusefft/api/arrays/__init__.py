"""One small adapter for each array library, and `operands`, which picks among them."""
