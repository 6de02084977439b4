"""One SQL database: SQLite, or PostgreSQL.

A change is a *job*, a function of a `Transaction`. A command runs its job with `Store.write`. The gateway hands
jobs to a `Writer`, which runs those that are waiting in one transaction, off the event loop. A job touches nothing
but its transaction, so it can be run again after a rollback.
"""
