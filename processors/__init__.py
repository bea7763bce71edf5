"""The built-in processors, which derive annotations and findings from span facts."""
