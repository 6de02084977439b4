"""The mock server's process: standard library only, so that it starts at once. Tests use it through `mock.py`.

It shares a directory with the test: it reads spec.json for each message, obeys the files in orders/, and appends all
that it sees to log.jsonl. A *channel* is where a request's messages go; a *session* is what a client's requests share.
"""
