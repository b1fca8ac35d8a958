"""Long work that survives an interruption, and that several processes share.

Only `gspen train` sets up a journal or a team. Without them, everything here just does the work.
"""
