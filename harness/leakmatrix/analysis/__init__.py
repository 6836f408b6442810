"""From curves to evidence, and from evidence to verdicts. It does no I/O, and makes no sentence."""
