"""One ring of raw rows. N-step returns and sequences are views taken when sampling."""
