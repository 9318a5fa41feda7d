"""What tells one call of a function from another, in any process: its code, its variables and its arguments.

The invariant is that two calls get the same digests only if nothing that they were given differs. What cannot be told
apart is refused.
"""
