"""Pure array maths that knows no network."""
